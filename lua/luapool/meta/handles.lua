---@meta _
--- The handles that are written in C, for editors. docs/reference.md has the details.

---@alias luapool.Task function|table|string a function, a callable table, or "module.function"
---@alias luapool.State "running"|"shutdown"|"stop"|"tidying"|"terminated"
---@alias luapool.ErrorKind "error"|"rejected"|"cancelled"|"timeout"|"expired"|"time_limit"|"memory_limit"|"transfer"|"closed"

---@class luapool.Error
---@field kind luapool.ErrorKind
---@field message string
---@field value any what the task raised
---@field traceback string?
---@field thread string?
---@field pool string?
---@field task string?
---@field origin string? the file and line of the submit
---@field index integer the item of a map that failed; nil elsewhere
---@field host string? of a worker on another machine

---@class luapool.Worker
---@field name string
---@field index integer
---@field id integer
---@field pool luapool.Pool
---@field state table lasts as long as the worker

---@class luapool.TaskInfo
---@field name string
---@field priority integer
---@field origin string?
---@field context table?

---@class luapool.Times seconds
---@field count integer
---@field mean number
---@field p50 number
---@field p95 number
---@field p99 number
---@field max number

---@class luapool.Load
---@field state luapool.State
---@field core integer
---@field max number
---@field capacity number
---@field threads integer
---@field active integer
---@field largest integer
---@field queued integer
---@field scheduled integer
---@field rejected integer
---@field workers { name: string, index: integer, heap: integer, task: string?, elapsed: number? }[]

---@class luapool.Stats: luapool.Load
---@field name string
---@field submitted integer
---@field done integer
---@field failed integer
---@field cancelled integer
---@field steals integer
---@field wait luapool.Times
---@field run luapool.Times

---@class luapool.Submitter
---@field submit fun(self, task: luapool.Task, ...: any): luapool.Future runs the task on copies of its arguments
---@field try_submit fun(self, task: luapool.Task, ...: any): luapool.Future?, luapool.Error? never calls the rejection policy
---@field execute fun(self, task: luapool.Task, ...: any) no future; a failure is reported at once
---@field invoke fun(self, task: luapool.Task, ...: any): ...: any submits, then gets
---@field broadcast fun(self, task: luapool.Task, ...: any): luapool.Future runs once on each live worker
---@field schedule fun(self, delay: number, task: luapool.Task, ...: any): luapool.Future
---@field at_fixed_rate fun(self, delay: number, period: number, task: luapool.Task, ...: any): luapool.Future
---@field with_fixed_delay fun(self, delay: number, period: number, task: luapool.Task, ...: any): luapool.Future
---@field map fun(self, task: luapool.Task, list: any[], options?: luapool.MapOptions): table, table<integer, luapool.Error>
---@field imap fun(self, task: luapool.Task, source: any[]|function, options?: luapool.MapOptions): function

---@class luapool.View: luapool.Submitter

---@class luapool.Pool: luapool.Submitter
---@field prestart fun(self): integer starts the core workers
---@field wait_idle fun(self, timeout?: number): boolean
---@field shutdown fun(self) accepts no more tasks, and does not wait
---@field shutdown_now fun(self): luapool.RejectedTask[] also stops the tasks that it has
---@field await_termination fun(self, timeout?: number): boolean
---@field close fun(self, timeout?: number): boolean shuts down and waits
---@field state fun(self): luapool.State
---@field stats fun(self): luapool.Stats
---@field advise fun(self): luapool.Advice

---@class luapool.Future
---@field get fun(self, timeout?: number): ...: any its results, or raises its error
---@field result fun(self, timeout?: number): boolean, ...: any true and its results, or false and its error
---@field wait fun(self, timeout?: number): boolean
---@field status fun(self): "pending"|"running"|"done"|"failed"|"cancelled"
---@field cancel fun(self): boolean true if it had not started and now never will
---@field interrupt fun(self): boolean also stops a running task
---@field delay fun(self): number seconds until a scheduled task is due
---@field resolve fun(self, ...: any): boolean of a promise
---@field fail fun(self, value: any): boolean of a promise
---@field and_then fun(self, stage: luapool.Task, pool?: luapool.Submitter): luapool.Future
---@field catch fun(self, stage: luapool.Task, pool?: luapool.Submitter): luapool.Future
---@field finally fun(self, stage: luapool.Task, pool?: luapool.Submitter): luapool.Future
---@field timeout fun(self, seconds: number): luapool.Future
---@field on_done fun(self, callback: fun(future: luapool.Future)): luapool.Future has `luapool.dispatch` call it in this state
---@field await fun(self, timeout?: number): ...: any like `get`, but suspends the running coroutine

---@class luapool.RejectedTask
---@field name string
---@field future luapool.Future
---@field forward fun(self, pool: luapool.Pool|luapool.redis.Pool): luapool.Future
---@field run fun(self): luapool.Future in the calling thread
---@field discard fun(self)
---@field wait fun(self, timeout?: number): boolean for room in its pool
---@field unpack fun(self): luapool.Task, ...: any

---@class luapool.Channel
---@operator len: integer
---@field send fun(self, value: any, timeout?: number): boolean, "timeout"?
---@field receive fun(self, timeout?: number): any, ("timeout"|"closed")?
---@field each fun(self): fun(): any
---@field close fun(self)

---@class luapool.Counter
---@field add fun(self, amount?: integer): integer
---@field get fun(self): integer
---@field set fun(self, value: integer)
---@field compare_and_set fun(self, old: integer, new: integer): boolean

---@class luapool.Store
---@field get fun(self, key: string|number|boolean): any
---@field set fun(self, key: string|number|boolean, value: any)
---@field update fun(self, key: string|number|boolean, change: fun(old: any): any): any
---@field snapshot fun(self): table

---@class luapool.Array
---@operator len: integer
---@field [integer] number
---@field read fun(self, first?: integer, last?: integer): number[]
---@field write fun(self, first: integer, values: number[])

---@class luapool.Share
---@field get fun(self): any decodes once in each state
