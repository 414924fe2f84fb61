-- Gives the stand-ins a user for the length of a probe. Their own definitions are on the card, and so cannot change.
GRANT USAGE ON SCHEMA auth, extensions, storage TO anon, authenticated;
CREATE OR REPLACE FUNCTION auth.role() RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE current_setting('role') WHEN 'anon' THEN 'anon' ELSE 'authenticated' END $$;
CREATE OR REPLACE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE AS $$
  SELECT '00000000-0000-4000-8000-000000000001'::uuid WHERE auth.role() <> 'anon' $$;
CREATE OR REPLACE FUNCTION auth.email() RETURNS text LANGUAGE sql STABLE AS $$
  SELECT '1' WHERE auth.role() <> 'anon' $$;
CREATE OR REPLACE FUNCTION auth.jwt() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('role', auth.role(), 'sub', auth.uid(), 'email', auth.email()) $$;
