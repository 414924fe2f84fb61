format: 1
postgres: 18
complete: true
schemas:
- Odd one
- public
extensions:
  btree_gist: public
  citext: public
types:
  "\"Odd one\".pair":
    definition: (a integer, b text)
  public.country_code:
    domain: text
  public.order_status:
    labels:
    - new
    - paid
    - shipped
  public.plain_text:
    domain: text
  public.positive_int:
    domain: integer
    constraints:
      positive_int_check:
        definition: CHECK (VALUE > 0)
sequences:
  "\"Odd one\".select_id_seq":
    options: AS integer INCREMENT 1 MINVALUE 1 MAXVALUE 2147483647 START 1 CACHE 1
    owned_by: "\"Odd one\".\"select\".id"
functions:
  "public.add_index(regclass,text)":
    definition: |-
      CREATE OR REPLACE FUNCTION public.add_index(tbl regclass, col text)
       RETURNS void
       LANGUAGE plpgsql
      AS $function$ BEGIN EXECUTE format('CREATE INDEX ON %s (%I)', tbl, col); END $function$
    volatility: volatile
  public.default_tier():
    definition: |-
      CREATE OR REPLACE FUNCTION public.default_tier()
       RETURNS text
       LANGUAGE plpgsql
       STABLE
      AS $function$ BEGIN RETURN 'basic'; END $function$
    volatility: stable
  public.next_token():
    definition: |-
      CREATE OR REPLACE FUNCTION public.next_token()
       RETURNS text
       LANGUAGE plpgsql
      AS $function$ BEGIN RETURN 'none'; END $function$
    volatility: volatile
  public.touch():
    definition: |-
      CREATE OR REPLACE FUNCTION public.touch()
       RETURNS trigger
       LANGUAGE plpgsql
      AS $function$ BEGIN RETURN NEW; END $function$
    volatility: volatile
  public.widen_counts():
    definition: |-
      CREATE OR REPLACE PROCEDURE public.widen_counts()
       LANGUAGE plpgsql
      AS $procedure$ BEGIN ALTER TABLE orders ALTER item_count TYPE bigint; END $procedure$
    volatility: volatile
tables:
  "\"Odd one\".select":
    columns:
    - name: id
      type: integer
      not_null: true
      generated: false
      identity: false
      default: nextval('"Odd one".select_id_seq'::regclass)
    - name: größe
      type: character varying(9)
      not_null: false
      generated: false
      identity: false
    - name: p
      type: "\"Odd one\".pair"
      not_null: false
      generated: false
      identity: false
    - name: during
      type: int8range
      not_null: false
      generated: false
      identity: false
    constraints:
      select_during_excl:
        definition: EXCLUDE USING gist (during WITH &&)
      select_größe_check:
        definition: >-
          CHECK ("größe"::text = ANY (ARRAY['a'::character varying::text, 'b'::character
          varying::text]))
      select_pkey:
        definition: PRIMARY KEY (id)
  public.customers:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: true
      generation: ALWAYS AS IDENTITY
    - name: email
      type: text
      not_null: true
      generated: false
      identity: false
    - name: name
      type: character varying(50)
      not_null: false
      generated: false
      identity: false
    - name: nickname
      type: character varying(100)
      not_null: false
      generated: false
      identity: false
    - name: handle
      type: character varying(30)
      not_null: false
      generated: false
      identity: false
    - name: bio
      type: text
      not_null: false
      generated: false
      identity: false
    - name: city
      type: text
      not_null: false
      generated: false
      identity: false
    - name: phone
      type: text
      not_null: false
      generated: false
      identity: false
    - name: locale
      type: text
      not_null: false
      generated: false
      identity: false
    - name: country
      type: public.country_code
      not_null: false
      generated: false
      identity: false
    - name: tags
      type: character varying(20)[]
      not_null: false
      generated: false
      identity: false
    - name: last_net
      type: cidr
      not_null: false
      generated: false
      identity: false
    - name: prefs
      type: json
      not_null: false
      generated: false
      identity: false
    - name: seen_at
      type: timestamp(3) without time zone
      not_null: false
      generated: false
      identity: false
    constraints:
      customers_email_key:
        definition: UNIQUE (email)
      customers_handle_check:
        definition: CHECK (handle::text <> ''::text)
      customers_pkey:
        definition: PRIMARY KEY (id)
      locale_present:
        definition: CHECK (locale IS NOT NULL)
        validated: false
      phone_present:
        definition: CHECK (phone IS NOT NULL)
    indexes:
      customers_city_idx:
        definition: CREATE INDEX customers_city_idx ON public.customers USING btree (city)
  public.events:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: day
      type: date
      not_null: true
      generated: false
      identity: false
    - name: kind
      type: text
      not_null: false
      generated: false
      identity: false
    indexes:
      events_day_idx:
        definition: >-
          CREATE INDEX events_day_idx ON ONLY public.events USING btree (day) WHERE kind
          IS NULL
    partition_by: RANGE (day)
  public.events_2023:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: day
      type: date
      not_null: true
      generated: false
      identity: false
    - name: kind
      type: text
      not_null: false
      generated: false
      identity: false
  public.events_2024:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: day
      type: date
      not_null: true
      generated: false
      identity: false
    - name: kind
      type: text
      not_null: false
      generated: false
      identity: false
    constraints:
      events_2024_day_check:
        definition: CHECK (day >= '2024-01-01'::date AND day < '2025-01-01'::date)
  public.events_2025:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: day
      type: date
      not_null: true
      generated: false
      identity: false
    - name: kind
      type: text
      not_null: false
      generated: false
      identity: false
    indexes:
      events_2025_day_idx:
        definition: >-
          CREATE INDEX events_2025_day_idx ON public.events_2025 USING btree (day) WHERE
          kind IS NULL
    partition_of: public.events
    partition_bound: FOR VALUES FROM ('2025-01-01') TO ('2026-01-01')
  public.imports:
    columns:
    - name: ref
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: alt_ref
      type: bigint
      not_null: false
      generated: false
      identity: false
    - name: during
      type: int8range
      not_null: false
      generated: false
      identity: false
    indexes:
      imports_alt_ref_idx:
        definition: CREATE UNIQUE INDEX imports_alt_ref_idx ON public.imports USING btree (alt_ref)
      imports_ref_idx:
        definition: CREATE UNIQUE INDEX imports_ref_idx ON public.imports USING btree (ref)
  public.orders:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: customer_id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: referrer_id
      type: bigint
      not_null: false
      generated: false
      identity: false
    - name: status
      type: public.order_status
      not_null: true
      generated: false
      identity: false
      default: "'new'::public.order_status"
    - name: total
      type: numeric(10,2)
      not_null: true
      generated: false
      identity: false
    - name: weight
      type: numeric(10,2)
      not_null: false
      generated: false
      identity: false
    - name: item_count
      type: integer
      not_null: false
      generated: false
      identity: false
    - name: code
      type: character varying(20)
      not_null: false
      generated: false
      identity: false
    - name: note
      type: text
      not_null: false
      generated: false
      identity: false
    - name: placed_at
      type: timestamp with time zone
      not_null: true
      generated: false
      identity: false
      default: now()
    constraints:
      orders_customer_id_fkey:
        definition: FOREIGN KEY (customer_id) REFERENCES public.customers(id)
      orders_pkey:
        definition: PRIMARY KEY (id)
    indexes:
      orders_code_idx:
        definition: CREATE UNIQUE INDEX orders_code_idx ON public.orders USING btree (code)
      orders_placed_idx:
        definition: CREATE INDEX orders_placed_idx ON public.orders USING btree (placed_at)
    triggers:
      touched:
        definition: >-
          CREATE TRIGGER touched BEFORE UPDATE ON public.orders FOR EACH ROW EXECUTE
          FUNCTION public.touch()
    policies:
      own: FOR ALL TO PUBLIC USING (customer_id = 1)
    row_security: true
  public.refunds:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: order_id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: net
      type: numeric(12,2)
      not_null: true
      generated: false
      identity: false
    - name: fee
      type: numeric(12,2)
      not_null: true
      generated: false
      identity: false
    - name: amount
      type: numeric(12,2)
      not_null: false
      generated: true
      identity: false
      generation: ALWAYS AS ((net - fee)) STORED
    constraints:
      refunds_order_id_fkey:
        definition: >-
          FOREIGN KEY (order_id) REFERENCES public.orders(id) DEFERRABLE INITIALLY
          DEFERRED
      refunds_pkey:
        definition: PRIMARY KEY (id)
  public.visits:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: region
      type: text
      not_null: true
      generated: false
      identity: false
    partition_by: LIST (region)
  public.visits_other:
    columns:
    - name: id
      type: bigint
      not_null: true
      generated: false
      identity: false
    - name: region
      type: text
      not_null: true
      generated: false
      identity: false
    partition_of: public.visits
    partition_bound: DEFAULT
views:
  public.order_totals:
    columns:
    - name: id
      type: bigint
      not_null: false
      generated: false
      identity: false
    - name: total
      type: numeric(10,2)
      not_null: false
      generated: false
      identity: false
    query: |-
      SELECT id,
          total
         FROM public.orders
  public.sums:
    columns:
    - name: sum
      type: numeric
      not_null: false
      generated: false
      identity: false
    query: |-
      SELECT sum(total) AS sum
         FROM public.order_totals
    materialized: true
privileges:
  PUBLIC:
  - SELECT (id) ON TABLE public.orders
