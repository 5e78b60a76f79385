BEGIN TRANSACTION;
CREATE TABLE allocations (
    app INTEGER, at INTEGER, target INTEGER NOT NULL, held INTEGER NOT NULL,
    PRIMARY KEY (app, at)
) WITHOUT ROWID;
INSERT INTO "allocations" VALUES(1,1800000000000000,2,1);
CREATE TABLE applications (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    finished INTEGER,
    record TEXT NOT NULL
);
INSERT INTO "applications" VALUES(1,'job','job','running',NULL,'{"id":"job","submission":"random","description":{"name":"job","queue":"etl","kind":"tasks","owner":{"Detached":{"driver_nodes":["node"]}},"assign":"pack","total_cores":8,"time_limit":{"secs":60,"nanos":0},"ships_files":false,"link":null},"queue":"etl","demand":[{"profile":{"resources":{"cores":1,"memory":1048576,"named":{}},"elastic":false,"program":"BuiltIn"},"total":2,"hints":{"tasks":0,"tasks_per_executor":0,"tasks_by_node":{},"wait":null},"excluded_nodes":[],"together":0}],"tallies":[{"done":0,"peak":2}],"scaled":null,"epoch":0,"resumed_in":0,"events":0,"drivers":[{"epoch":0,"worker":"worker-1","node":"node","pid":41}],"next_executor":2,"core_seconds":1.5,"revision":9,"submitted":"2027-01-15T08:00:00.000000Z","started":"2027-01-15T08:00:00.000000Z","end":null}');
INSERT INTO "applications" VALUES(2,'service','job','failed',1800000000000000,'{"id":"service","submission":"random","description":{"name":"job","queue":"etl","kind":"service","owner":"Poller","assign":"pack","total_cores":8,"time_limit":{"secs":60,"nanos":0},"ships_files":false,"link":null},"queue":"etl","demand":[{"profile":{"resources":{"cores":1,"memory":0,"named":{}},"elastic":true,"program":{"Service":{"arguments":["serve",[255]],"env":{"KEY":"value"},"cwd":{"Preferred":"/srv"}}}},"total":4294967295,"hints":{"tasks":0,"tasks_per_executor":0,"tasks_by_node":{},"wait":null},"excluded_nodes":[],"together":0}],"tallies":[{"done":0,"peak":2}],"scaled":null,"epoch":0,"resumed_in":0,"events":0,"drivers":[],"next_executor":2,"core_seconds":1.5,"revision":9,"submitted":"2027-01-15T08:00:00.000000Z","started":"2027-01-15T08:00:00.000000Z","end":["2027-01-15T08:00:00.000000Z",{"timed_out":{"secs":60,"nanos":0}}]}');
CREATE TABLE attachments (app INTEGER, kind TEXT, file TEXT, file_bytes INTEGER, content BLOB, PRIMARY KEY (app, kind));
INSERT INTO "attachments" VALUES(1,'plan',NULL,NULL,X'7B7D');
CREATE TABLE attempts (
    app INTEGER, stage INTEGER, task INTEGER, attempt INTEGER,
    epoch INTEGER NOT NULL, state INTEGER NOT NULL, executor INTEGER NOT NULL, locality INTEGER NOT NULL,
    speculative INTEGER NOT NULL, invalidated INTEGER NOT NULL,
    started INTEGER NOT NULL, duration INTEGER, exit_code INTEGER, remote_bytes INTEGER NOT NULL,
    item TEXT, blocks TEXT, error TEXT, stderr_tail TEXT NOT NULL,
    PRIMARY KEY (app, stage, task, attempt)
) WITHOUT ROWID;
INSERT INTO "attempts" VALUES(1,0,0,0,0,0,0,0,0,0,1800000000000000,NULL,NULL,0,'item0','{"checksum":18446744073709551615,"kept":"Disk"}',NULL,'');
INSERT INTO "attempts" VALUES(1,0,1,0,0,1,0,1,0,0,1800000000000000,5000,0,0,'item1','{"checksum":18446744073709551615,"kept":"Disk"}',NULL,'');
INSERT INTO "attempts" VALUES(1,0,2,0,0,2,0,2,0,0,1800000000000000,5000,1,0,'item2','{"checksum":18446744073709551615,"kept":"Disk"}',NULL,'');
INSERT INTO "attempts" VALUES(1,0,3,0,0,3,0,3,0,0,1800000000000000,5000,1,0,'item3','{"checksum":18446744073709551615,"kept":"Disk"}',NULL,'');
INSERT INTO "attempts" VALUES(1,0,4,0,0,4,0,4,0,0,1800000000000000,5000,1,0,'item4','{"checksum":18446744073709551615,"kept":"Disk"}',NULL,'');
CREATE TABLE drains (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "drains" VALUES('node','{"deadline":"2027-01-15T08:00:00.000000Z"}');
CREATE TABLE executors (app INTEGER, id INTEGER, ended INTEGER, record TEXT NOT NULL, PRIMARY KEY (app, id)) WITHOUT ROWID;
INSERT INTO "executors" VALUES(1,0,9,'{"id":0,"profile":0,"epoch":0,"worker":"worker-1","node":"node","rack":null,"host":"node.example","resources":{"cores":1,"memory":1048576,"named":{}},"started":"2027-01-15T08:00:00.000000Z","pid":42,"dismissal":null,"end":["2027-01-15T08:00:00.000000Z",{"crashed":{"status":{"signal":9},"stderr_tail":"oh"}}],"revision":9}');
INSERT INTO "executors" VALUES(1,1,NULL,'{"id":1,"profile":0,"epoch":0,"worker":"worker-1","node":"node","rack":null,"host":"node.example","resources":{"cores":1,"memory":1048576,"named":{}},"started":"2027-01-15T08:00:00.000000Z","pid":42,"dismissal":{"reason":"preempted","kill_at":"2027-01-15T08:00:00.000000Z"},"end":null,"revision":9}');
CREATE TABLE garbage (app INTEGER PRIMARY KEY);
CREATE TABLE notices (app INTEGER, at INTEGER, text TEXT, PRIMARY KEY (app, at, text)) WITHOUT ROWID;
INSERT INTO "notices" VALUES(1,1800000000000000,'a notice');
CREATE TABLE placements (
    app INTEGER, executor INTEGER, worker TEXT NOT NULL, node TEXT NOT NULL,
    PRIMARY KEY (app, executor)
) WITHOUT ROWID;
INSERT INTO "placements" VALUES(1,0,'worker-1','node');
CREATE TABLE series (commits INTEGER NOT NULL);
INSERT INTO "series" VALUES(1);
CREATE TABLE stages (
    app INTEGER, id INTEGER,
    state TEXT NOT NULL, tasks INTEGER NOT NULL, running INTEGER NOT NULL, finished INTEGER NOT NULL, failed INTEGER NOT NULL,
    outline TEXT NOT NULL,
    PRIMARY KEY (app, id)
) WITHOUT ROWID;
INSERT INTO "stages" VALUES(1,0,'running',5,1,1,1,'{"steps":["a","b"],"parents":[],"tasks":5,"prints":true}');
CREATE TABLE workers (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "workers" VALUES('worker-1','{"id":"worker-1","node":"node","rack":"rack","address":{"host":"node.example","port":7078},"resources":{"cores":8,"memory":1073741824,"named":{"gpu":2}},"memory_enforcement":"cgroup_v2"}');
CREATE INDEX applications_by_name ON applications (name);
CREATE INDEX applications_by_end ON applications (finished);
CREATE INDEX executors_by_end ON executors (app, ended);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('applications',2);
COMMIT;
PRAGMA user_version = 1;
