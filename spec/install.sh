#!/bin/sh
# Installs the committed HEAD into empty trees in three ways, and runs an example and the command
# from each. Run it from the checkout's root; it builds in copies.
set -eu

checkout=$(pwd)
lua=${LUAPOOL_TEST_LUA:-lua5.4}
rockspec=luapool-dev-1.rockspec
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

# Nothing may lead back to the checkout, or carry the caller's settings into the builds.
unset LUA_PATH LUA_CPATH LUA_INIT LUA_PATH_5_4 LUA_CPATH_5_4 LUA_INIT_5_4
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD DESTDIR PREFIX LUADIR LIBDIR BINDIR
MAKEFLAGS=-j$(nproc)
export MAKEFLAGS

fail() {
  echo "install.sh: $*" >&2
  exit 1
}

# Shows a command's output only if it fails.
quietly() {
  "$@" >"$scratch/log" 2>&1 || {
    cat "$scratch/log" >&2
    fail "failed: $*"
  }
}

# Takes a shell pattern, and a command that must succeed and print a match.
expect() {
  pattern=$1
  shift
  output=$("$@") || fail "failed: $*"
  # shellcheck disable=SC2254
  case $output in
    $pattern) ;;
    *) fail "$*: expected '$pattern', got '$output'" ;;
  esac
}

expect_no_files() {
  left=$(find "$1" ! -type d)
  [ -z "$left" ] || fail "files were left: $left"
}

rocks() {
  quietly luarocks --lua-version 5.4 "$@"
}

# Runs plain Lua with a tree's modules first on its paths.
lua_in() {
  tree=$1
  shift
  LUA_PATH_5_4="$tree/share/lua/5.4/?.lua;$tree/share/lua/5.4/?/init.lua;;" \
    LUA_CPATH_5_4="$tree/lib/lua/5.4/?.so;;" "$lua" "$@"
}

check_tree() {
  cd "$scratch/work"
  sum='1 + 2 + ... + * = *tasks on*'
  expect "$1/*" lua_in "$1" -e 'print(select(2, require("luapool.core")))'
  expect "$sum" lua_in "$1" forkjoin_sum.lua
  expect 'luapool [0-9]*' "$1/bin/luapool" --version
  expect "$sum" "$1/bin/luapool" run --monitor pools.prom --trace trace.json forkjoin_sum.lua
  expect '*"traceEvents"*]}' cat trace.json
  expect '*common*workers*' "$1/bin/luapool" top pools.prom
  expect 'LEFT?RIGHT' "$1/bin/luapool" map upper.lua left right
  expect '*REPL*' "$1/bin/luapool" repl <session.lua 2>"$scratch/log"
  rm pools.prom trace.json
  (cd "$scratch/source/lua" && find luapool -name '*.lua') | while read -r file; do
    [ -f "$1/share/lua/5.4/$file" ] || fail "$file is missing from $1"
  done
}

# With --deps-mode none, the wrapper that LuaRocks writes for a command names no tree.
check_rock_tree() (
  LUA_PATH_5_4="$1/share/lua/5.4/?.lua;$1/share/lua/5.4/?/init.lua;;"
  LUA_CPATH_5_4="$1/lib/lua/5.4/?.so;;"
  export LUA_PATH_5_4 LUA_CPATH_5_4
  check_tree "$1"
)

quietly git clone "$checkout" "$scratch/source"
mkdir "$scratch/work"
cp "$scratch/source/scripts/examples/forkjoin_sum.lua" "$scratch/work"
echo 'return string.upper' >"$scratch/work/upper.lua"
echo 'pool:invoke(string.upper, "repl")' >"$scratch/work/session.lua"

echo "make install"
quietly make -C "$scratch/source" install PREFIX="$scratch/prefix"
# What has been built needs no compiler, and root's may be another than the user's.
quietly make -C "$scratch/source" install PREFIX="$scratch/prefix" CC=false
quietly make -C "$scratch/source" install PREFIX="$scratch/final" DESTDIR="$scratch/stage"
quietly make -C "$scratch/source" clean
check_tree "$scratch/prefix"
quietly make -C "$scratch/source" uninstall PREFIX="$scratch/prefix"
expect_no_files "$scratch/prefix"

echo "make install with DESTDIR"
[ ! -e "$scratch/final" ] || fail "make install wrote outside DESTDIR"
cp -R "$scratch/stage$scratch/final" "$scratch/final"
quietly make -C "$scratch/source" uninstall PREFIX="$scratch/final" DESTDIR="$scratch/stage"
expect_no_files "$scratch/stage"
check_tree "$scratch/final"

# argparse and cjson come from the system, so LuaRocks is told to fetch no dependency.
echo "a packed rock"
quietly git clone "$checkout" "$scratch/packing"
cd "$scratch/packing"
rocks lint "$rockspec"
# Not --pack-binary-rock: with a Makefile, LuaRocks 3.8 leaves the modules out of that rock.
rocks --tree "$scratch/packing/tree" make --deps-mode none "$rockspec"
cd "$scratch"
rocks --tree "$scratch/packing/tree" pack luapool
rm -rf packing
rocks --tree "$scratch/rock" install --deps-mode none luapool-*.rock
check_rock_tree "$scratch/rock"
rocks --tree "$scratch/rock" remove --deps-mode none luapool
rm "$scratch/rock/lib/luarocks/rocks-5.4/manifest"
expect_no_files "$scratch/rock"

# LuaRocks takes the URL from the rockspec alone.
echo "a git+file:// URL"
cd "$scratch"
{
  cat "source/$rockspec"
  printf 'source = { url = [[git+file://%s]] }\n' "$checkout"
} >"$rockspec"
rocks --tree "$scratch/git" install --deps-mode none "$rockspec"
check_rock_tree "$scratch/git"

echo "every installation works"
