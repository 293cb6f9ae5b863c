std = "lua54"
max_line_length = 100
exclude_files = { "build" }
files["spec"] = { std = "+busted" }
files["lua/luapool/meta"] = { max_comment_line_length = false }
