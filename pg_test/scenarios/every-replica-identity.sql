-- The same changes reach tables whose rows are found by a primary key, by a chosen unique index, and by the whole
-- row: with a key on the subscriber alone, with a plain index, and with indexes that cannot serve the search.
-- @both
CREATE TABLE by_key (id int PRIMARY KEY, code text NOT NULL, val int);
CREATE TABLE by_index (id int NOT NULL, code text NOT NULL UNIQUE, val int);
ALTER TABLE by_index REPLICA IDENTITY USING INDEX by_index_code_key;
CREATE TABLE full_local_key (id int, code text, val int);
CREATE TABLE full_plain_index (id int, code text, val int);
CREATE TABLE full_useless_indexes (id int, code text, val int);
CREATE TABLE append_only (id int, code text, val int);
-- @publisher-setup
ALTER TABLE full_local_key REPLICA IDENTITY FULL;
ALTER TABLE full_plain_index REPLICA IDENTITY FULL;
ALTER TABLE full_useless_indexes REPLICA IDENTITY FULL;
ALTER TABLE append_only REPLICA IDENTITY NOTHING;
-- @subscriber-setup
ALTER TABLE full_local_key ADD PRIMARY KEY (code);
CREATE INDEX ON full_plain_index (val, id);
CREATE INDEX ON full_useless_indexes (id) WHERE val > 0;
CREATE INDEX ON full_useless_indexes (upper(code));
CREATE INDEX ON full_useless_indexes USING brin (id);
-- @publisher
DO $$
DECLARE
  t text;
BEGIN
  FOR i IN 1..60 LOOP
    FOREACH t IN ARRAY '{by_key,by_index,full_local_key,full_plain_index,full_useless_indexes}'::text[] LOOP
      EXECUTE format('INSERT INTO %I VALUES ($1, $1::text, nullif($1 %% 3, 0))', t) USING i;
      COMMIT;
      EXECUTE format('UPDATE %I SET val = nullif(coalesce(val, 0) + 1, 2) WHERE id IN (1, $1)', t) USING i;
      COMMIT;
      EXECUTE format('UPDATE %I SET id = -id, code = code || ''x'' WHERE id = $1 - 1 AND id %% 2 = 0', t) USING i;
      EXECUTE format('DELETE FROM %I WHERE id = 3 - $1 AND id %% 4 = 0', t) USING i;
      INSERT INTO append_only VALUES (i, t, NULL), (i, t, NULL);
      COMMIT;
    END LOOP;
  END LOOP;
END $$;
