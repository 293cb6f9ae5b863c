rockspec_format = "3.0"
package = "luapool"
version = "dev-1"
source = { url = "git+file://." }
description = {
  summary = "Java's thread pool for Lua 5.4",
  detailed = "Pools, futures, channels and schedules on threads that each have a Lua state.",
  license = "MIT",
}
supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5", "argparse", "lua-cjson" }
build = {
  type = "make",
  build_variables = { LUA_CFLAGS = "-I$(LUA_INCDIR)" },
  install_target = "install-modules",
  install_variables = { LUA_CFLAGS = "-I$(LUA_INCDIR)", LUADIR = "$(LUADIR)", LIBDIR = "$(LIBDIR)" },
  install = { bin = { luapool = "scripts/luapool" } },
  copy_directories = { "docs" },
}
