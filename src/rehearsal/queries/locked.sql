-- The objects that this transaction has locked, and the tables of the indexes among them. Ids from $1 to $2 are left out,
-- unless they are in $3.
SELECT ARRAY(
  SELECT DISTINCT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = object), object)
  FROM (SELECT coalesce(relation, objid) AS object, pid, locktype FROM pg_locks) locked
  WHERE (object NOT BETWEEN $1 AND $2 OR object = ANY ($3)) AND object >= 16384
    AND pid = pg_backend_pid() AND locktype IN ('relation', 'object'))::text
