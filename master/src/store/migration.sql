-- The tables of version 1 are `applications` with whole records, `old_attachments`, and `attempts` with the facts
-- about tasks among its history. State 0 is `running`, 1 is `finished`, and 2 is `failed`.

INSERT INTO tasks (app, stage, task, attempts)
SELECT app, stage, task, min(max(attempt) + 1, 4294967295) FROM attempts GROUP BY app, stage, task;

UPDATE tasks SET (finished, epoch, executor, blocks) = (
    SELECT attempt, epoch, executor, blocks FROM attempts
    WHERE (app, stage, task) = (tasks.app, tasks.stage, tasks.task) AND state = 1 AND NOT invalidated
    ORDER BY attempt DESC LIMIT 1
);

INSERT INTO failed_attempts SELECT app, stage, task, attempt, epoch, 0 FROM attempts WHERE state = 2;
INSERT INTO unended_attempts
SELECT app, stage, task, attempt, attempts.epoch, attempts.executor FROM attempts JOIN tasks USING (app, stage, task)
WHERE state = 0 AND attempt + 1 = tasks.attempts AND tasks.finished IS NULL;
INSERT INTO executor_workers SELECT app, executor, worker FROM placements;

UPDATE attempts SET started = started - ifnull((SELECT submitted FROM applications WHERE number = app), 0);

ALTER TABLE placements DROP worker;
ALTER TABLE attempts DROP invalidated;
ALTER TABLE attempts DROP blocks;
ALTER TABLE attempts ADD left_files TEXT;
ALTER TABLE attempts ADD cpu INTEGER;
ALTER TABLE attempts ADD peak_memory INTEGER;
DROP TABLE old_attachments;
