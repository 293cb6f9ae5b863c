# `make` builds into build/. README.md describes the other goals.
PREFIX ?= /usr/local
LUADIR ?= $(PREFIX)/share/lua/5.4
LIBDIR ?= $(PREFIX)/lib/lua/5.4
BINDIR ?= $(PREFIX)/bin
BUILD ?= build
LUA ?= lua5.4
CFLAGS ?= -O2 -g -flto=auto -fno-plt

# These look at the machine only when a recipe needs them, which is after `setup` has run.
has_library = $(shell echo '\#include <$(1)>' | $(CC) $(CPPFLAGS) -E - >/dev/null 2>&1 && echo yes)
lazy = $(eval $(1) := $(2))$($(1))
LUA_CFLAGS ?= $(call lazy,LUA_CFLAGS,$(shell pkg-config --cflags lua5.4 2>/dev/null))
REDIS ?= $(call lazy,REDIS,$(and $(call has_library,hiredis/hiredis.h),$(call has_library,msgpack.h)))
MIMALLOC ?= $(call lazy,MIMALLOC,$(call has_library,mimalloc.h))
HAS_C23 = $(call lazy,HAS_C23,$(shell \
  printf '\043if __GNUC__ >= 16 || __clang_major__ >= 22\nyes\n\043endif\n' | $(CC) -E -P - 2>/dev/null))

PROJECT_CFLAGS = -std=c23 -D_DEFAULT_SOURCE -Isrc $(LUA_CFLAGS) -Wall -Wextra -pthread \
  $(if $(filter yes,$(MIMALLOC)),-DLUAPOOL_MIMALLOC) $(if $(WERROR),-Werror) $(CPPFLAGS)
MODULE_CFLAGS = $(PROJECT_CFLAGS) -fPIC -fvisibility=hidden -ftls-model=initial-exec $(CFLAGS)
LIBRARIES = $(if $(filter yes,$(MIMALLOC)),-lmimalloc) -lm

SOURCES := $(wildcard src/core/*.c src/transfer/*.c src/runtime/*.c src/binding/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
MODULE := $(BUILD)/luapool/core.so
REDIS_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard src/redis/*.c))
REDIS_MODULE := $(BUILD)/luapool/redis/native.so
AFTER_SETUP := $(filter setup,$(MAKECMDGOALS))

export LUA_PATH_5_4 := $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$(OTHER_PATH);
export LUA_CPATH_5_4 := $(abspath $(BUILD))/?.so;$(OTHER_CPATH);

.PHONY: all setup demo install install-modules uninstall clean
all: $(MODULE)
	@$(if $(REDIS),$(MAKE) -s $(REDIS_MODULE))

setup:
	@scripts/setup $(filter-out setup,$(MAKECMDGOALS))

$(BUILD)/%.o: %.c Makefile | $(AFTER_SETUP)
	@$(if $(HAS_C23),,$(error luapool needs GCC 16 or Clang 22, or later; name one with CC=))
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(MODULE_CFLAGS) -MMD -MP -c $< -o $@

# Threads may outlive the state that loaded the module, so it is never unloaded. Lua's own symbols
# come from the program that loads it.
$(MODULE): $(OBJECTS)
	@mkdir -p $(@D)
	@echo "  LD $@"
	@$(CC) $(MODULE_CFLAGS) -shared -Wl,-z,nodelete $(LDFLAGS) $^ $(LIBRARIES) -o $@

$(REDIS_MODULE): $(REDIS_OBJECTS)
	@mkdir -p $(@D)
	@echo "  LD $@"
	@$(CC) $(MODULE_CFLAGS) -shared $(LDFLAGS) $^ -lhiredis -lmsgpackc -lm -o $@

demo: all
	$(LUA) scripts/examples/demo.lua

install-modules: all
	find lua -name '*.lua' -printf '%P\n' | xargs -I {} install -D -m 644 lua/{} '$(DESTDIR)$(LUADIR)/{}'
	install -D -m 755 $(MODULE) '$(DESTDIR)$(LIBDIR)/luapool/core.so'
	$(if $(REDIS),install -D -m 755 $(REDIS_MODULE) '$(DESTDIR)$(LIBDIR)/luapool/redis/native.so')

install: install-modules
	mkdir -p '$(DESTDIR)$(BINDIR)'
	lua=$$(realpath -ms '$(LUADIR)') && lib=$$(realpath -ms '$(LIBDIR)') && sed "s|^-- PATHS.*|\
	  package.path = [[$$lua/?.lua;$$lua/?/init.lua;]] .. package.path\n\
	  package.cpath = [[$$lib/?.so;]] .. package.cpath|" \
	  scripts/luapool > '$(DESTDIR)$(BINDIR)/luapool'
	chmod 755 '$(DESTDIR)$(BINDIR)/luapool'

uninstall:
	rm -rf '$(DESTDIR)$(LUADIR)/luapool' '$(DESTDIR)$(LIBDIR)/luapool' '$(DESTDIR)$(BINDIR)/luapool'

clean:
	rm -rf $(BUILD)

-include scripts/checks.mk $(OBJECTS:.o=.d) $(REDIS_OBJECTS:.o=.d)
