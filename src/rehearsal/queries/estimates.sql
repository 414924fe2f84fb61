-- The planner's row count for each table that has one. A partitioned table has the sum of its partitions.
SELECT coalesce(json_agg(json_build_array(name, estimate) ORDER BY name COLLATE "C"), '[]')::text FROM (
  SELECT c.oid::regclass::text AS name, CASE
    WHEN relkind = 'p' THEN (
      SELECT sum(p.reltuples) FROM pg_partition_tree(c.oid) JOIN pg_class p ON p.oid = relid WHERE isleaf HAVING min(p.reltuples) >= 0)
    ELSE c.reltuples END::bigint AS estimate
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p', 'm') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
) tables WHERE estimate >= 0
