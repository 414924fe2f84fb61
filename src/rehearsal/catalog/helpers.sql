-- The few things that rehearsal needs a superuser for. None reaches outside the throwaway database.
CREATE SCHEMA __sqlvouch;
GRANT USAGE ON SCHEMA __sqlvouch TO PUBLIC;

-- With statistics, the planner would scan a table of twenty rows where it would use an index on the real one.
CREATE FUNCTION __sqlvouch.forget_statistics() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT current_setting('transaction_read_only')::boolean THEN
    DELETE FROM pg_statistic WHERE starelid >= 16384;
    UPDATE pg_class SET reltuples = -1, relpages = 0, relallvisible = 0 WHERE oid >= 16384 AND relkind IN ('r', 'm') AND reltuples >= 0;
  END IF;
END $$;

-- Foreign keys are triggers too.
CREATE FUNCTION __sqlvouch.fire_triggers(fire boolean) RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT set_config('session_replication_role', CASE WHEN fire THEN 'origin' ELSE 'replica' END, false)
$$;

CREATE FUNCTION __sqlvouch.enforce_checks(target regclass, enforce boolean) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  UPDATE pg_class SET relchecks = (SELECT count(*) FROM pg_constraint WHERE enforce AND conrelid = target AND contype = 'c') WHERE oid = target
$$;

-- The owner is exempt in rehearsal, so that it sees the invented rows. Call it in a transaction that is rolled back.
CREATE FUNCTION __sqlvouch.exempt_from_row_security(exempt boolean) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  UPDATE pg_authid SET rolbypassrls = exempt WHERE rolname = 'postgres'
$$;

-- Leaves the indexes that came after this one as a concurrent build does when it is cut off, and returns their names.
CREATE FUNCTION __sqlvouch.invalidate_indexes(newer_than oid) RETURNS json LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  WITH cut AS (UPDATE pg_index SET indisvalid = false WHERE indexrelid > greatest(newer_than, 16384) RETURNING indexrelid)
  SELECT json_agg(indexrelid::regclass) FROM cut
$$;

CREATE FUNCTION __sqlvouch.stub_role(role text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  EXECUTE format('CREATE ROLE %I', role);
  EXECUTE format('GRANT %I TO postgres WITH ADMIN OPTION', role);
  -- Without this, only a superuser could hand it a table.
  IF to_regnamespace('public') IS NOT NULL THEN
    EXECUTE format('GRANT CREATE ON SCHEMA public TO %I', role);
  END IF;
END $$;

-- The allowlist: extensions that are not marked trusted, yet give no access to files, programs or the network.
CREATE FUNCTION __sqlvouch.allowlist() RETURNS text[] LANGUAGE sql AS $$
  SELECT ARRAY['autoinc', 'bloom', 'earthdistance', 'hll', 'insert_username', 'intagg', 'moddatetime', 'pg_partman',
               'pg_stat_statements', 'pg_uuidv7', 'pgtap', 'postgis', 'postgis_topology', 'timescaledb', 'vector']
$$;

CREATE FUNCTION __sqlvouch.create_extension(extension text, target text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  fixed text := (SELECT max(schema::text) FROM pg_available_extension_versions WHERE name = extension);
BEGIN
  IF extension <> ALL (__sqlvouch.allowlist()) THEN
    RAISE insufficient_privilege USING MESSAGE = format('extension "%s" needs a superuser and is not on the allowlist', extension);
  END IF;
  EXECUTE format('CREATE EXTENSION IF NOT EXISTS %I %s CASCADE', extension, CASE WHEN fixed IS NULL THEN 'SCHEMA ' || quote_ident(target) END);
  UPDATE pg_extension SET extowner = 'postgres'::regrole WHERE extname = extension;
END $$;

CREATE FUNCTION __sqlvouch.publish_all_tables(publication text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  EXECUTE format('CREATE PUBLICATION %I FOR ALL TABLES', publication);
  UPDATE pg_publication SET pubowner = 'postgres'::regrole WHERE pubname = publication;
END $$;

-- What nextval would give, without moving the sequence. Null for one that counts down.
CREATE FUNCTION __sqlvouch.next_value(target regclass) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  upcoming bigint;
BEGIN
  EXECUTE format('SELECT last_value + is_called::int * seqincrement FROM %s, pg_sequence WHERE seqrelid = $1 AND seqincrement > 0', target)
    INTO upcoming USING target;
  RETURN upcoming;
END $$;

-- Returns whether a copy of the files is now the whole database. Recovery would empty an unlogged table.
CREATE FUNCTION __sqlvouch.flush() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- The checkpoint then removes all the log that was written so far.
  PERFORM pg_switch_wal();
  CHECKPOINT;
  RETURN NOT EXISTS (SELECT FROM pg_class WHERE relpersistence = 'u');
END $$;

-- Types, functions and schemas change without a lock that names them. All are read, unless the transaction has written to
-- none of their catalogs.
CREATE FUNCTION __sqlvouch.fingerprints_in_transaction(relations oid[], others oid[]) RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  catalog regclass;
BEGIN
  FOREACH catalog IN ARRAY
    '{pg_constraint, pg_type, pg_enum, pg_proc, pg_namespace, pg_extension, pg_collation, pg_ts_config, pg_auth_members}'::regclass[]
  LOOP
    IF pg_stat_get_xact_tuples_inserted(catalog) + pg_stat_get_xact_tuples_updated(catalog) + pg_stat_get_xact_tuples_deleted(catalog) > 0
      OR NOT current_setting('track_counts')::boolean
    THEN
      RETURN __sqlvouch.fingerprints_of(relations || others);
    END IF;
  END LOOP;
  RETURN __sqlvouch.fingerprints_of_relations(relations);
END $$;
