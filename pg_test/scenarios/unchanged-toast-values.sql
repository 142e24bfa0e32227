-- An update leaves out the out-of-line values that it did not change. They must survive runs of updates to one row
-- in which only some carry a value, and must be found where the key itself is out of line.
-- @both
CREATE TABLE doc (id int PRIMARY KEY, head text, body text, rev int NOT NULL DEFAULT 0);
CREATE TABLE long_key (id text PRIMARY KEY, rev int NOT NULL DEFAULT 0);
CREATE TABLE whole_row (id int, body text, rev int NOT NULL DEFAULT 0);
ALTER TABLE doc ALTER head SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL;
ALTER TABLE whole_row ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
-- @publisher
DO $$
BEGIN
  FOR i IN 1..100 LOOP
    INSERT INTO doc VALUES (i, repeat('h' || i, 1500), repeat('b' || i, 1500));
    INSERT INTO long_key VALUES (lpad(i::text, 2200, 'k'));
    INSERT INTO whole_row VALUES (i, repeat('w' || i, 1500));
    COMMIT;
    UPDATE doc SET head = repeat('H' || i, 1500) WHERE id = 1;
    COMMIT;
    UPDATE doc SET body = CASE WHEN i % 7 <> 0 THEN repeat('B' || i, 1500) END WHERE id = 1 AND i % 3 = 0;
    COMMIT;
    UPDATE doc SET rev = rev + 1 WHERE id IN (1, i);
    UPDATE long_key SET rev = rev + 1 WHERE ltrim(id, 'k')::int IN (1, i);
    UPDATE whole_row SET rev = rev + 1 WHERE id IN (1, i);
    COMMIT;
    UPDATE doc SET id = -id WHERE id = i AND i % 5 = 0;
    DELETE FROM long_key WHERE ltrim(id, 'k')::int = i AND i % 4 = 0;
    COMMIT;
  END LOOP;
END $$;
