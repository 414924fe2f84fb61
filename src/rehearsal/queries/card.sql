-- The card as JSON, from the system catalogs alone. Run with search_path = pg_catalog.
-- $1: the objects to read, or null for all. $2: the role whose privileges are recorded.
-- $3: whether to read the privileges on the other objects too.
WITH namespaces AS (
  SELECT oid, nspname, nspowner, nspacl FROM pg_namespace n
  WHERE nspname !~ '^pg_'
    AND nspname NOT IN ('information_schema', '__sqlvouch', 'drizzle', 'sqitch', 'supabase_migrations', 'atlas_schema_revisions')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e')
), members AS (
  SELECT objid FROM pg_depend WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e'
), relations AS (
  -- With OR in place of UNION ALL, all of pg_class would be read for each statement.
  SELECT * FROM (SELECT * FROM pg_class WHERE $3::boolean UNION ALL SELECT * FROM pg_class WHERE NOT $3 AND oid = ANY ($1::oid[])) wanted
  WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
    AND relnamespace IN (SELECT oid FROM namespaces) AND oid NOT IN (SELECT objid FROM members)
    -- The migration tools' own bookkeeping.
    AND relname !~ '^((__diesel_)?schema_migrations|_(sqlx|prisma|_drizzle)_migrations|goose_db_version|flyway_schema_history|atlas_schema_revisions|databasechangelog(lock)?|ar_internal_metadata)(_id_seq)?$'
), routines AS (
  SELECT * FROM pg_proc p
  WHERE oid >= 16384 AND ($3 OR oid = ANY ($1)) AND pronamespace IN (SELECT oid FROM namespaces) AND oid NOT IN (SELECT objid FROM members)
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'i')
), described AS (
  SELECT c.oid::regclass::text AS name, c.relkind, json_build_object(
    'id', c.oid::bigint,
    'columns', (
      SELECT coalesce(json_agg(json_build_object(
        'id', a.attnum, 'name', a.attname, 'type', format_type(a.atttypid, a.atttypmod),
        'collation', (SELECT a.attcollation::regcollation::text FROM pg_type WHERE oid = a.atttypid AND typcollation <> a.attcollation),
        'not_null', a.attnotnull AND NOT EXISTS (
          SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND conkey[1] = a.attnum),
        'generated', a.attgenerated <> '', 'identity', a.attidentity <> '',
        'default', CASE WHEN a.attgenerated = '' THEN pg_get_expr(d.adbin, d.adrelid) END,
        'generation', CASE
          WHEN a.attidentity = 'a' THEN 'ALWAYS AS IDENTITY'
          WHEN a.attidentity = 'd' THEN 'BY DEFAULT AS IDENTITY'
          WHEN a.attgenerated <> '' THEN format('ALWAYS AS (%s) %s', pg_get_expr(d.adbin, d.adrelid, true),
            CASE a.attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END
      ) ORDER BY a.attnum), '[]')
      FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    'query', CASE WHEN c.relkind IN ('v', 'm') THEN btrim(pg_get_viewdef(c.oid, true), ' ;') END,
    'materialized', c.relkind = 'm',
    'constraints', (
      SELECT coalesce(json_object_agg(conname, json_build_object(
        'definition', regexp_replace(pg_get_constraintdef(oid, true), ' NOT VALID$', ''), 'validated', convalidated)), '{}')
      FROM pg_constraint
      WHERE conrelid = c.oid AND contype <> 't' AND NOT (contype = 'n' AND convalidated) AND NOT (contype = 'f' AND conparentid <> 0)),
    'indexes', (
      SELECT coalesce(json_object_agg((SELECT relname FROM pg_class WHERE oid = indexrelid), json_build_object(
        'definition', pg_get_indexdef(indexrelid, 0, true), 'valid', indisvalid)), '{}')
      FROM pg_index
      WHERE indrelid = c.oid
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u', 'x'))),
    'triggers', (
      SELECT coalesce(json_object_agg(tgname, json_build_object(
        'definition', pg_get_triggerdef(oid, true), 'enabled', tgenabled IN ('O', 'A'))), '{}')
      FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgparentid = 0),
    'rules', (
      SELECT coalesce(json_object_agg(rulename, rtrim(pg_get_ruledef(oid, true), ';')), '{}')
      FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN'),
    'policies', (
      SELECT coalesce(json_object_agg(polname, concat_ws(' ',
        CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE' END,
        'FOR', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
        'TO', (SELECT string_agg(name, ', ' ORDER BY name COLLATE "C")
               FROM (SELECT CASE WHEN r = 0 THEN 'PUBLIC' ELSE r::regrole::text END AS name FROM unnest(polroles) r) names),
        'USING (' || pg_get_expr(polqual, polrelid, true) || ')',
        'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid, true) || ')')), '{}')
      FROM pg_policy WHERE polrelid = c.oid),
    'row_security', c.relrowsecurity,
    'force_row_security', c.relforcerowsecurity,
    'replica_identity', CASE WHEN c.relkind IN ('r', 'p') THEN CASE c.relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING'
      WHEN 'i' THEN coalesce((SELECT 'USING INDEX ' || quote_ident(relname) FROM pg_index JOIN pg_class ON oid = indexrelid
                              WHERE indrelid = c.oid AND indisreplident), 'NOTHING') END END,
    'partition_by', CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END,
    'partition_of', (SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition),
    'partition_bound', pg_get_expr(c.relpartbound, c.oid),
    'inherits', ARRAY(SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid AND NOT c.relispartition ORDER BY inhseqno),
    'unlogged', c.relpersistence = 'u',
    'options', coalesce(c.reloptions, '{}')
  ) AS value
  FROM relations c WHERE c.relkind <> 'S' AND ($1::oid[] IS NULL OR c.oid = ANY ($1))
), acls AS (
  SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE ' ELSE 'TABLE ' END || oid::regclass AS object, '' AS columns, relowner AS owner,
    relacl AS actual, NULL::aclitem[] AS initial
  FROM relations WHERE relacl IS NOT NULL
  UNION ALL
  SELECT 'TABLE ' || c.oid::regclass, format(' (%I)', attname), relowner, attacl, NULL
  FROM relations c, LATERAL (SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL AND NOT attisdropped OFFSET 0) a
  UNION ALL
  SELECT 'ROUTINE ' || oid::regprocedure, '', proowner, proacl, acldefault('f', proowner) FROM routines WHERE proacl IS NOT NULL
  UNION ALL
  SELECT 'SCHEMA ' || quote_ident(nspname), '', nspowner, nspacl,
    CASE WHEN nspname = 'public' THEN (SELECT initprivs FROM pg_init_privs WHERE classoid = 'pg_namespace'::regclass AND objoid = n.oid) END
  FROM namespaces n
), grants AS (
  SELECT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE $2::text END AS role, format('%s%s ON %s', privilege_type, columns, object) AS what, is_actual
  FROM acls, LATERAL (SELECT *, true AS is_actual FROM aclexplode(nullif(actual, '{}')) UNION ALL SELECT *, false FROM aclexplode(initial)) entries
  WHERE grantee = 0
    OR is_actual AND privilege_type <> 'CREATE' AND (SELECT pg_has_role(oid, grantee, 'USAGE') FROM pg_roles WHERE rolname = $2 AND NOT rolsuper)
)
SELECT json_build_object(
  'format', 1, 'postgres', current_setting('server_version_num')::int / 10000, 'complete', true,
  'schemas', ARRAY(SELECT nspname FROM namespaces),
  'extensions', (
    SELECT coalesce(json_object_agg(extname, nspname), '{}')
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname <> 'plpgsql'),
  'others', (
    SELECT coalesce(json_object_agg(name, definition), '{}') FROM (
      SELECT 'collation ' || oid::regcollation AS name, format('CREATE COLLATION %s (provider = %s, locale = %L, deterministic = %s)',
        oid::regcollation, CASE collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
        coalesce(to_json(c) ->> 'colllocale', to_json(c) ->> 'colliculocale', collcollate), collisdeterministic::text) AS definition
      FROM pg_collation c WHERE oid >= 16384 AND collnamespace IN (SELECT oid FROM namespaces) AND oid NOT IN (SELECT objid FROM members)
      UNION ALL
      SELECT 'text search configuration ' || oid::regconfig, format('CREATE TEXT SEARCH CONFIGURATION %s (parser = "default")', oid::regconfig)
      FROM pg_ts_config WHERE cfgnamespace IN (SELECT oid FROM namespaces) AND oid NOT IN (SELECT objid FROM members)) others),
  'types', (
    SELECT coalesce(json_object_agg(t.oid::regtype::text, json_build_object(
      'id', t.oid::bigint,
      'labels', CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) END,
      'domain', CASE WHEN typtype = 'd' THEN format_type(typbasetype, typtypmod) END,
      'definition', CASE typtype
        WHEN 'd' THEN (SELECT 'COLLATE ' || t.typcollation::regcollation FROM pg_type b WHERE b.oid = t.typbasetype AND b.typcollation <> t.typcollation)
        WHEN 'r' THEN (SELECT format('RANGE (subtype = %s)', rngsubtype::regtype) FROM pg_range WHERE rngtypid = t.oid)
        WHEN 'c' THEN (SELECT format('(%s)', string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))
                       FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped) END,
      'not_null', typnotnull,
      'default', pg_get_expr(typdefaultbin, 0),
      'constraints', (
        SELECT coalesce(json_object_agg(conname, json_build_object(
          'definition', regexp_replace(pg_get_constraintdef(oid, true), ' NOT VALID$', ''), 'validated', convalidated)), '{}')
        FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'))), '{}')
    FROM pg_type t
    WHERE t.oid >= 16384 AND ($1 IS NULL OR t.oid = ANY ($1))
      AND typnamespace IN (SELECT oid FROM namespaces) AND t.oid NOT IN (SELECT objid FROM members)
      AND (typtype IN ('e', 'd', 'r') OR typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')),
  'sequences', (
    SELECT coalesce(json_object_agg(c.oid::regclass::text, json_build_object(
      'id', c.oid::bigint,
      'options', format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s%s',
        seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN seqcycle THEN ' CYCLE' END),
      'owned_by', (SELECT format('%s.%I', attrelid::regclass, attname)
        FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'a'))), '{}')
    FROM relations c JOIN pg_sequence ON seqrelid = c.oid
    WHERE ($1 IS NULL OR c.oid = ANY ($1))
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'i')),
  'functions', (
    SELECT coalesce(json_object_agg(p.oid::regprocedure::text, json_build_object(
      'id', p.oid::bigint,
      'definition', CASE WHEN prokind <> 'a' THEN rtrim(pg_get_functiondef(p.oid), E'\n') ELSE (
        SELECT format('CREATE AGGREGATE %s.%I(%s) (%s)', pronamespace::regnamespace, proname, coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'),
          concat_ws(', ', 'sfunc = ' || aggtransfn, 'stype = ' || aggtranstype::regtype,
            'finalfunc = ' || nullif(aggfinalfn::oid, 0)::regproc, 'initcond = ' || quote_literal(agginitval)))
        FROM pg_aggregate WHERE aggfnoid = p.oid) END,
      'volatility', CASE provolatile WHEN 'i' THEN 'immutable' WHEN 's' THEN 'stable' ELSE 'volatile' END,
      'security_definer', prosecdef,
      'fixed_search_path', EXISTS (SELECT FROM unnest(proconfig) setting WHERE setting LIKE 'search\_path=%'))), '{}')
    FROM routines p WHERE $1 IS NULL OR p.oid = ANY ($1)),
  'tables', (SELECT coalesce(json_object_agg(name, value), '{}') FROM described WHERE relkind NOT IN ('v', 'm')),
  'views', (SELECT coalesce(json_object_agg(name, value), '{}') FROM described WHERE relkind IN ('v', 'm')),
  -- What was granted beyond the defaults, and with NO what was revoked from them.
  'privileges', (
    SELECT coalesce(json_object_agg(role, entries), '{}') FROM (
      SELECT role, json_agg(entry) AS entries FROM (
        SELECT role, CASE WHEN bool_and(is_actual) THEN '' ELSE 'NO ' END || what AS entry
        FROM grants GROUP BY role, what HAVING bool_and(is_actual) = bool_or(is_actual)) differences
      GROUP BY role) roles)
)::text
