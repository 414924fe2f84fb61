-- What this transaction has locked, stored and read so far. $1: the tables, where not all are read. $2: the session's search path.
SELECT json_build_object(
  'counting', current_setting('track_counts')::boolean,
  'lock_timeout', (extract(epoch FROM current_setting('lock_timeout')::interval) * 1000)::bigint,
  'search_path', $2,
  'locks', (
    SELECT coalesce(json_agg(json_build_array(relation::bigint, left(mode, -4))), '[]') FROM pg_locks
    WHERE relation WITH_INDEXES AND locktype = 'relation' AND pid = pg_backend_pid() AND mode <> 'SIReadLock'),
  'stores', (
    SELECT coalesce(json_agg(json_build_array(
      c.oid::bigint, indrelid::bigint, relname, relfilenode::bigint,
      pg_stat_get_xact_numscans(c.oid), pg_stat_get_xact_tuples_returned(c.oid),
      pg_stat_get_xact_tuples_inserted(c.oid), pg_stat_get_xact_tuples_updated(c.oid), pg_stat_get_xact_tuples_deleted(c.oid),
      relkind = 'r' AND relfilenode <> c.oid AND pg_relation_size(c.oid) = 0
    ) ORDER BY c.oid), '[]')
    FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid
    WHERE c.oid WITH_INDEXES AND relkind IN ('r', 'm', 'i') AND relnamespace <> 'pg_toast'::regnamespace)
)::text
