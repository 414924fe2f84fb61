-- For each object, a number that changes whenever one of its catalog rows does.
-- Object 0 stands for the schemas, whose names are in every definition.
SELECT coalesce(json_object_agg(owner, stamp), '{}')::text FROM (
  SELECT owner::bigint, sum(hashtid(ctid) # hashtext(xmin::text)) AS stamp FROM (
    SELECT CASE relkind WHEN 'c' THEN reltype ELSE oid END AS owner, ctid, xmin FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 'I', 't')
    UNION ALL SELECT indrelid, c.ctid, c.xmin FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid >= 16384
    UNION ALL SELECT indrelid, ctid, xmin FROM pg_index WHERE indrelid >= 16384
    UNION ALL SELECT CASE relkind WHEN 'c' THEN reltype ELSE attrelid END, a.ctid, a.xmin
      FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid AND attnum > 0 WHERE c.oid >= 16384 AND attrelid >= 16384 AND relkind NOT IN ('i', 'I', 't')
    UNION ALL SELECT adrelid, ctid, xmin FROM pg_attrdef
    UNION ALL SELECT greatest(conrelid, contypid), ctid, xmin FROM pg_constraint WHERE oid >= 16384
    UNION ALL SELECT tgrelid, ctid, xmin FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT ev_class, ctid, xmin FROM pg_rewrite WHERE ev_class >= 16384
    UNION ALL SELECT polrelid, ctid, xmin FROM pg_policy
    UNION ALL SELECT inhrelid, ctid, xmin FROM pg_inherits
    UNION ALL SELECT oid, ctid, xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('e', 'd', 'r')
    UNION ALL SELECT enumtypid, ctid, xmin FROM pg_enum
    UNION ALL SELECT oid, ctid, xmin FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT seqrelid, ctid, xmin FROM pg_sequence
    UNION ALL SELECT 0, ctid, xmin FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT 0, ctid, xmin FROM pg_extension
    UNION ALL SELECT 0, ctid, xmin FROM pg_collation WHERE oid >= 16384
    UNION ALL SELECT 0, ctid, xmin FROM pg_ts_config WHERE oid >= 16384
    UNION ALL SELECT 0, ctid, xmin FROM pg_auth_members
  ) catalog_rows GROUP BY owner
) objects
