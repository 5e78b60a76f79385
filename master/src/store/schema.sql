-- Each `record` is JSON. Times are microseconds since 1970. `app` is an application's `number`.

CREATE TABLE series (commits INTEGER NOT NULL);
INSERT INTO series VALUES (0);

CREATE TABLE workers (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE drains (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE applications (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    finished INTEGER,
    record TEXT NOT NULL
);
CREATE INDEX applications_by_name ON applications (name);
CREATE INDEX applications_by_end ON applications (finished);

-- Deleted applications whose rows in the tables below are still to go.
CREATE TABLE garbage (app INTEGER PRIMARY KEY);

-- `ended` is the revision of its end.
CREATE TABLE executors (app INTEGER, id INTEGER, ended INTEGER, record TEXT NOT NULL, PRIMARY KEY (app, id)) WITHOUT ROWID;
CREATE INDEX executors_by_end ON executors (app, ended);

-- Either `content`, or a `file` in the attachment folder.
CREATE TABLE attachments (app INTEGER, kind TEXT, file TEXT, file_bytes INTEGER, content BLOB, PRIMARY KEY (app, kind));

CREATE TABLE stages (
    app INTEGER, id INTEGER,
    state TEXT NOT NULL, tasks INTEGER NOT NULL, running INTEGER NOT NULL, finished INTEGER NOT NULL, failed INTEGER NOT NULL,
    outline TEXT NOT NULL,
    PRIMARY KEY (app, id)
) WITHOUT ROWID;

-- Where an executor's attempts ran, so that they need not each say it.
CREATE TABLE placements (
    app INTEGER, executor INTEGER, worker TEXT NOT NULL, node TEXT NOT NULL,
    PRIMARY KEY (app, executor)
) WITHOUT ROWID;

-- The one large table. `state` and `locality` are positions in their enums.
CREATE TABLE attempts (
    app INTEGER, stage INTEGER, task INTEGER, attempt INTEGER,
    epoch INTEGER NOT NULL, state INTEGER NOT NULL, executor INTEGER NOT NULL, locality INTEGER NOT NULL,
    speculative INTEGER NOT NULL, invalidated INTEGER NOT NULL,
    started INTEGER NOT NULL, duration INTEGER, exit_code INTEGER, remote_bytes INTEGER NOT NULL,
    item TEXT, blocks TEXT, error TEXT, stderr_tail TEXT NOT NULL,
    PRIMARY KEY (app, stage, task, attempt)
) WITHOUT ROWID;

CREATE TABLE allocations (
    app INTEGER, at INTEGER, target INTEGER NOT NULL, held INTEGER NOT NULL,
    PRIMARY KEY (app, at)
) WITHOUT ROWID;

CREATE TABLE notices (app INTEGER, at INTEGER, text TEXT, PRIMARY KEY (app, at, text)) WITHOUT ROWID;
