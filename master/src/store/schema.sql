-- Each `record`, `spec` and `status` is JSON. Times are microseconds since 1970. `app` is an application's `number`.
-- The migration from version 1 runs this file too, and keeps the tables that it already has.
--
-- A `padding` column fills the first page of a row that holds users' variables, so that they lie in overflow pages
-- alone. SQLite overwrites those when the row goes, but can leave a copy behind when it moves a row between pages.

-- Control facts ------------------------------------------------------------------------------------------------------

-- One row: the number of the latest batch.
CREATE TABLE IF NOT EXISTS series (commits INTEGER NOT NULL);
INSERT INTO series SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM series);

CREATE TABLE IF NOT EXISTS workers (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS drains (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE logins (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE receipts (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;

-- `queues` is the queue file in force. `applied` is how far this store has followed the log of several masters, and a
-- single master has none.
CREATE TABLE singletons (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS applications (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    finished INTEGER,
    status TEXT NOT NULL,
    user TEXT NOT NULL DEFAULT '',
    submitted INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS applications_by_name ON applications (name);
CREATE INDEX IF NOT EXISTS applications_by_end ON applications (finished);

CREATE TABLE specs (app INTEGER PRIMARY KEY, padding BLOB NOT NULL, spec TEXT NOT NULL);

-- Deleted applications whose rows in the other tables are still to go.
CREATE TABLE IF NOT EXISTS garbage (app INTEGER PRIMARY KEY);

-- `ended` is the revision of its end.
CREATE TABLE IF NOT EXISTS executors (
    app INTEGER, id INTEGER, ended INTEGER, record TEXT NOT NULL,
    PRIMARY KEY (app, id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS executors_by_end ON executors (app, ended);
CREATE INDEX live_executors ON executors (app) WHERE ended IS NULL;

CREATE TABLE attachments (app INTEGER, kind TEXT, hash TEXT NOT NULL, PRIMARY KEY (app, kind)) WITHOUT ROWID;
CREATE INDEX attachments_by_hash ON attachments (hash);

-- `attempts` is one more than the task's highest attempt number. `finished` is the number of its latest finished
-- attempt, unless that was invalidated, and the columns behind it describe that attempt.
CREATE TABLE tasks (
    app INTEGER, stage INTEGER, task INTEGER, attempts INTEGER NOT NULL,
    finished INTEGER, epoch INTEGER, executor INTEGER, blocks TEXT,
    PRIMARY KEY (app, stage, task)
) WITHOUT ROWID;

CREATE TABLE failed_attempts (
    app INTEGER, stage INTEGER, task INTEGER, attempt INTEGER, epoch INTEGER NOT NULL, was_last_chance INTEGER NOT NULL,
    PRIMARY KEY (app, stage, task, attempt)
) WITHOUT ROWID;

-- The attempts that may have started, and whose end no driver has recorded.
CREATE TABLE unended_attempts (
    app INTEGER, stage INTEGER, task INTEGER, attempt INTEGER, epoch INTEGER NOT NULL, executor INTEGER NOT NULL,
    PRIMARY KEY (app, stage, task, attempt)
) WITHOUT ROWID;

-- Where an executor's finished tasks left their blocks, so that they need not each say it.
CREATE TABLE executor_workers (
    app INTEGER, executor INTEGER, worker TEXT NOT NULL,
    PRIMARY KEY (app, executor)
) WITHOUT ROWID;

-- What each application held and used on each day, counted from 1970. It follows from the records of executors, and
-- stays when they go. `resource_seconds` is a JSON object, or null for none.
CREATE TABLE usage (
    day INTEGER, app INTEGER, queue TEXT, user TEXT NOT NULL, application TEXT NOT NULL,
    core_seconds REAL NOT NULL, cpu_seconds REAL NOT NULL, memory_byte_seconds REAL NOT NULL, resource_seconds TEXT,
    PRIMARY KEY (day, app, queue)
) WITHOUT ROWID;

-- Blobs --------------------------------------------------------------------------------------------------------------

-- Either `content`, or a `file` in the attachment folder. A blob goes with the last attachment that names it.
CREATE TABLE blobs (hash TEXT PRIMARY KEY, file TEXT, file_bytes INTEGER, padding BLOB NOT NULL, content BLOB);

-- History ------------------------------------------------------------------------------------------------------------

CREATE TABLE IF NOT EXISTS stages (
    app INTEGER, id INTEGER,
    state TEXT NOT NULL, tasks INTEGER NOT NULL, running INTEGER NOT NULL, finished INTEGER NOT NULL, failed INTEGER NOT NULL,
    outline TEXT NOT NULL,
    PRIMARY KEY (app, id)
) WITHOUT ROWID;

-- Where an executor's attempts ran, so that they need not each say it.
CREATE TABLE IF NOT EXISTS placements (
    app INTEGER, executor INTEGER, node TEXT NOT NULL,
    PRIMARY KEY (app, executor)
) WITHOUT ROWID;

-- The largest table. `state` and `locality` are positions in their enums. `started` counts from its application's
-- `submitted`, which takes half the bytes.
CREATE TABLE IF NOT EXISTS attempts (
    app INTEGER, stage INTEGER, task INTEGER, attempt INTEGER,
    epoch INTEGER NOT NULL, state INTEGER NOT NULL, executor INTEGER NOT NULL, locality INTEGER NOT NULL,
    speculative INTEGER NOT NULL,
    started INTEGER NOT NULL, duration INTEGER, exit_code INTEGER, remote_bytes INTEGER NOT NULL,
    item TEXT, error TEXT, stderr_tail TEXT NOT NULL, left_files TEXT, cpu INTEGER, peak_memory INTEGER,
    PRIMARY KEY (app, stage, task, attempt)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS allocations (
    app INTEGER, at INTEGER, target INTEGER NOT NULL, held INTEGER NOT NULL,
    PRIMARY KEY (app, at)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS notices (app INTEGER, at INTEGER, text TEXT, PRIMARY KEY (app, at, text)) WITHOUT ROWID;
