-- The objects that this transaction has locked, and the tables of the indexes among them.
SELECT ARRAY(
  SELECT DISTINCT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = relation), relation, objid) FROM pg_locks
  WHERE pid = pg_backend_pid() AND locktype IN ('relation', 'object') AND coalesce(relation, objid) >= 16384)::text
