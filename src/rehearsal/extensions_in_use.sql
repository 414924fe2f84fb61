-- The names of the installed extensions. It gives no row if a stored function may create another, or ask which there are.
SELECT json_agg(extname) FROM pg_catalog.pg_extension
HAVING NOT EXISTS (
  SELECT FROM pg_catalog.pg_proc
  WHERE oid >= 16384 AND pronamespace <> '__sqlvouch'::regnamespace AND prosrc ILIKE '%extension%'
)
