-- The publisher changes a table's columns inside streamed transactions, and rolls some of that back. Each row must
-- be read with the layout that was sent for its own transaction.
-- options: streaming = parallel
-- @publisher-setup
CREATE TABLE wide (id int PRIMARY KEY, a text);
-- @subscriber-setup
CREATE TABLE wide (d int, c int DEFAULT -1, b text DEFAULT 'unsent', a text, id int PRIMARY KEY);
-- @publisher
BEGIN;
INSERT INTO wide SELECT g, 'one' FROM generate_series(1, 1000) g;
ALTER TABLE wide ADD b text;
INSERT INTO wide SELECT g, 'two', 'b' FROM generate_series(1001, 2000) g;
SAVEPOINT s;
ALTER TABLE wide ADD d int, DROP a;
INSERT INTO wide SELECT g, 'undone', g FROM generate_series(2001, 3000) g;
CHECKPOINT;
ROLLBACK TO s;
INSERT INTO wide SELECT g, 'three', 'b' FROM generate_series(2001, 2500) g;
COMMIT;
INSERT INTO wide VALUES (-1, 'small', 'b');
BEGIN;
ALTER TABLE wide DROP b, ADD d int;
UPDATE wide SET d = id;
CHECKPOINT;
ROLLBACK;
INSERT INTO wide VALUES (-2, 'small', 'b');
BEGIN;
ALTER TABLE wide ADD c int, DROP a;
UPDATE wide SET c = id WHERE id % 2 = 0;
COMMIT;
UPDATE wide SET c = 0 WHERE id IN (-1, 1, 2);
