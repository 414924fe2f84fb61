-- The objects that this transaction has locked, and the tables of the indexes among them, but for those in $1.
SELECT ARRAY(
  SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = object), object) FROM (
    SELECT DISTINCT coalesce(relation, objid) AS object FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype IN ('relation', 'object') AND coalesce(relation, objid) >= 16384) locked
  EXCEPT SELECT unnest($1))::text
