# Tests, linters and benchmarks. The Makefile includes this.
export TOOLS ?= build/tools
export PATH := $(PATH):$(abspath $(TOOLS))/usr/bin
export LUAPOOL_TEST_LUA = $(LUA)
export LUAPOOL_TEST_TOOLS = $(abspath $(BUILD))/spec

C_FILES = $(wildcard src/*/*.[ch] spec/core/*.[ch] scripts/bench/*.c)
LUA_FILES = lua scripts scripts/luapool spec
LUA_LIBRARY = $(shell pkg-config --libs lua5.4)
CORE_SOURCES := $(wildcard src/core/*.c)
STYLUA = $(TOOLS)/node_modules/.bin/stylua
SPEC_PROGRAMS = $(addprefix $(BUILD)/spec/,embed list_globals stress)

# How hard the random tests try. `make stress` raises these.
STRESS_OPERATIONS ?= 300000
FAULT_TRIALS ?= 300
FUZZ_SECONDS ?= 10
FUZZ_OPTIONS = -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_funcs=0 -print_final_stats=1

.PHONY: sanitize-address sanitize-thread
.PHONY: test test-5.4.8 test-faults test-install sanitize fuzz stress lint format bench

define program
@mkdir -p $(@D)
@echo "  CC $@"
@$(CC) $(PROJECT_CFLAGS) $(CFLAGS) $(LDFLAGS) $(filter %.c %.o,$^) $(1) $(LIBRARIES) -o $@
endef

$(BUILD)/spec/embed: spec/core/embed.c $(SHIM) | $(AFTER_SETUP)
	$(call program,$(SHIM) $(LUA_LIBRARY))
$(BUILD)/spec/list_globals: spec/core/list_globals.c $(BUILD)/src/transfer/bytecode.o $(BUILD)/src/core/buffer.o
	$(call program)
$(BUILD)/spec/stress: $(wildcard spec/core/stress*.[ch]) $(CORE_SOURCES:%.c=$(BUILD)/%.o)
	$(call program)
$(BUILD)/spec/faults: spec/core/faults.c $(OBJECTS)
	$(call program,$(LUA_LIBRARY) $(foreach name,malloc calloc realloc aligned_alloc free pthread_create,-Xlinker --wrap=$(name)))
$(BUILD)/spec/fuzz_%: spec/core/fuzz_%.c $(OBJECTS)
	$(call program,-fsanitize=fuzzer $(LUA_LIBRARY))
$(BUILD)/bench/%.so: scripts/bench/%.c | $(AFTER_SETUP)
	$(call program,-shared -fPIC)

# Debian's `busted` command may run Lua 5.1, so the interpreter is named.
test: all $(SPEC_PROGRAMS)
	LUAPOOL_STRESS_OPERATIONS=$(STRESS_OPERATIONS) $(RUNNER) $(LUA) "$$(command -v busted)" $(SPECS)

# That interpreter does not look in Debian's directories by itself.
NEWER_LUA = $(abspath $(TOOLS))/lua-5.4.8
test-5.4.8: all
	$(MAKE) test BUILD=$(BUILD)/5.4.8 LUA=$(NEWER_LUA)/bin/lua LUA_CFLAGS=-I$(NEWER_LUA)/include \
	  LUA_LIBRARY='$(NEWER_LUA)/lib/liblua.so -Wl,-rpath,$(NEWER_LUA)/lib' \
	  OTHER_PATH="$$(env -i lua5.4 -e 'print(package.path)')" \
	  OTHER_CPATH="$$(env -i lua5.4 -e 'print(package.cpath)')"

ADDRESS = -fsanitize=address,undefined -fno-sanitize-recover=all
sanitized = $(MAKE) BUILD=$(BUILD)/$(1) CC=clang-22 MIMALLOC=no CFLAGS='-O1 -g -fno-omit-frame-pointer $(2)'
sanitizer_library = $(shell clang-22 -print-file-name=libclang_rt.$(1)-$(shell uname -m).so)

# The stock interpreter, with a sanitizer's run-time library loaded before everything else.
$(BUILD)/lua-%san: spec/core/sanitizer_shim.c | $(AFTER_SETUP)
	@mkdir -p $(@D)
	$(CC) -std=c23 -shared -fPIC -Wl,-z,initfirst $< -o $@-shim.so
	cp "$$(command -v lua5.4)" $@
	patchelf --add-needed $(abspath $@)-shim.so $@
	patchelf --add-needed $(call sanitizer_library,$*san) $@

THREAD_OPTIONS = halt_on_error=1:allocator_may_return_null=1:atexit_sleep_ms=0

sanitize: sanitize-address sanitize-thread
sanitize-address: $(BUILD)/lua-asan
	$(call sanitized,address,$(ADDRESS)) test LUA=$(abspath $<) LUAPOOL_TEST_SANITIZER=address \
	  ASAN_OPTIONS=detect_leaks=1:allocator_may_return_null=1 RUNNER='setarch -R'
sanitize-thread: $(BUILD)/lua-tsan
	$(call sanitized,thread,-fsanitize=thread -DLUAPOOL_THREAD_SANITIZER) test \
	  LUA=$(abspath $<) SHIM=$(abspath $<)-shim.so LUAPOOL_TEST_SANITIZER=thread \
	  TSAN_OPTIONS=$(THREAD_OPTIONS) RUNNER='setarch -R'

test-faults: | $(AFTER_SETUP)
	$(call sanitized,address,$(ADDRESS)) $(BUILD)/address/spec/faults
	setarch -R $(BUILD)/address/spec/faults spec/stress/every_feature.lua $(FAULT_TRIALS)

fuzz: | $(AFTER_SETUP)
	$(call sanitized,fuzz,$(ADDRESS) -fsanitize=fuzzer-no-link) $(addprefix $(BUILD)/fuzz/spec/fuzz_,bytecode transfer)
	mkdir -p $(BUILD)/fuzz/dumps
	for file in lua/luapool/*.lua; do luac5.4 -o $(BUILD)/fuzz/dumps/$${file##*/}c $$file || exit; done
	cd $(BUILD)/fuzz && setarch -R spec/fuzz_bytecode $(FUZZ_OPTIONS) dumps
	setarch -R $(BUILD)/fuzz/spec/fuzz_transfer $(FUZZ_OPTIONS) -artifact_prefix=$(BUILD)/fuzz/

stress: all $(SPEC_PROGRAMS)
	$(BUILD)/spec/stress 100000000
	$(LUA) spec/stress/operations.lua 10000000
	taskset -c 0 $(LUA) spec/stress/operations.lua 2000000
	$(LUA) spec/stress/exits.lua 10000
	$(LUA) spec/stress/memory.lua
	$(MAKE) sanitize test-faults fuzz STRESS_OPERATIONS=5000000 FAULT_TRIALS=all FUZZ_SECONDS=300

test-install: | $(AFTER_SETUP)
	spec/install.sh

lint: | $(AFTER_SETUP)
	clang-format-22 --dry-run -Werror $(C_FILES)
	$(STYLUA) --check $(LUA_FILES)
	luacheck --quiet $(LUA_FILES) *.rockspec
	$(TOOLS)/linters/bin/lua-language-server --check . --checklevel Warning --logpath $(BUILD)/luals
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I {} \
	  clang-tidy-22 --quiet {} -- $(filter-out -DLUAPOOL_MIMALLOC,$(PROJECT_CFLAGS)) 2>&1 | \
	  awk '!/ warnings? generated/ { print; failed = 1 } END { exit failed }'

format: | $(AFTER_SETUP)
	clang-format-22 -i $(C_FILES)
	$(STYLUA) $(LUA_FILES)

bench: all $(BUILD)/bench/floors.so
	$(LUA) scripts/bench/main.lua $(BENCH)
