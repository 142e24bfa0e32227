-- Only the subscriber partitions these tables, on two levels and by a column outside the publisher's key, so plain
-- updates move rows. An inheritance child must be left alone, and TRUNCATE reaches partitions.
-- @publisher-setup
CREATE TABLE job (id int, state int, note text);
ALTER TABLE job REPLICA IDENTITY FULL;
CREATE TABLE reading (id int PRIMARY KEY, val int);
CREATE TABLE parent (id int PRIMARY KEY, val int);
-- @subscriber-setup
CREATE TABLE job (id int, state int, note text) PARTITION BY LIST (state);
CREATE TABLE job_new (note text, id int, gone int, state int);
ALTER TABLE job_new DROP gone;
ALTER TABLE job ATTACH PARTITION job_new FOR VALUES IN (0);
CREATE TABLE job_busy PARTITION OF job FOR VALUES IN (1, 2) PARTITION BY HASH (id);
CREATE TABLE job_busy_0 PARTITION OF job_busy FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE job_busy_1 PARTITION OF job_busy FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE job_other PARTITION OF job DEFAULT;
CREATE INDEX ON job (id);
CREATE TABLE reading (val int, id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE reading_low PARTITION OF reading FOR VALUES FROM (MINVALUE) TO (0);
CREATE TABLE reading_high PARTITION OF reading FOR VALUES FROM (0) TO (MAXVALUE);
CREATE TABLE parent (id int PRIMARY KEY, val int);
CREATE TABLE heir () INHERITS (parent);
INSERT INTO heir VALUES (1, -1), (2, -2);
-- @publisher
INSERT INTO parent VALUES (1, 0);
DO $$
BEGIN
  FOR i IN 1..120 LOOP
    INSERT INTO job VALUES (i, 0, 'job ' || i);
    INSERT INTO reading VALUES (i, 0);
    COMMIT;
    UPDATE job SET state = nullif(state + 1, 4) WHERE id BETWEEN i - 3 AND i AND (id + i) % 5 <> 0;
    COMMIT;
    UPDATE reading SET id = -id, val = val + 1 WHERE abs(id) IN (i, i - 1);
    UPDATE parent SET val = val + 1;
    DELETE FROM job WHERE id = i - 10 AND i % 3 = 0;
    COMMIT;
    IF i = 40 THEN
      TRUNCATE reading, parent;
      INSERT INTO parent VALUES (2, 0);
    END IF;
  END LOOP;
END $$;
