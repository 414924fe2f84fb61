-- The size of each table that has been analysed, and what its statistics count. No value of any row is read.
-- A partitioned table has the sums of its partitions, of which one that is still empty needs no analysis.
WITH leaves AS (
  SELECT c.oid AS whole, c.relispartition, ln.nspname, l.relname, pg_table_size(l.oid) AS bytes, CASE
    WHEN l.oid <> c.oid AND pg_relation_size(l.oid) = 0 THEN 0
    -- It was empty when it was analysed, and is no longer.
    WHEN l.relpages = 0 AND l.reltuples = 0 AND pg_relation_size(l.oid) > 0 THEN -1
    ELSE l.reltuples::float8 END AS tuples
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN LATERAL (SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE isleaf UNION SELECT c.oid WHERE c.relkind <> 'p') leaf ON true
  JOIN pg_class l ON l.oid = leaf.relid
  JOIN pg_namespace ln ON ln.oid = l.relnamespace
  WHERE c.relkind IN ('r', 'p', 'm') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
), sizes AS (
  SELECT whole, sum(tuples)::bigint AS tuples, sum(bytes)::bigint AS bytes, count(*) FILTER (WHERE tuples > 0) AS filled_leaves
  FROM leaves GROUP BY whole HAVING min(tuples) >= 0
), columns AS (
  -- A value is among the most common only if the sample had it twice. A sample cannot show that there are no nulls or
  -- duplicates, so those columns get no count.
  SELECT whole, attname, count(*) AS leaves_seen, nullif(ceil(sum(null_frac::numeric * tuples::numeric)), 0)::bigint AS null_rows,
    CASE WHEN count(most_common_freqs) > 0
      THEN greatest(2, round(sum(coalesce(most_common_freqs[1] * tuples, 1))))::bigint END AS selectivity
  FROM leaves JOIN pg_stats s ON s.schemaname = nspname AND s.tablename = relname AND NOT s.inherited
  WHERE NOT relispartition AND tuples > 0
  GROUP BY whole, attname
), by_table AS (
  SELECT whole, json_agg(json_build_array(attname, null_rows, selectivity) ORDER BY attname) AS counts
  FROM columns JOIN sizes USING (whole) WHERE leaves_seen = filled_leaves GROUP BY whole
)
SELECT coalesce(json_agg(json_build_array(whole::regclass::text, tuples, bytes, coalesce(counts, '[]'))
  ORDER BY whole::regclass::text COLLATE "C"), '[]')::text
FROM sizes LEFT JOIN by_table USING (whole)
