CREATE SCHEMA shop;
CREATE TABLE shop.customers (id bigint PRIMARY KEY, email text NOT NULL UNIQUE, country text NOT NULL, credit numeric NOT NULL, referrer_id bigint REFERENCES shop.customers);
CREATE TABLE shop.orders (id bigint PRIMARY KEY, customer_id bigint NOT NULL REFERENCES shop.customers, approver_id bigint REFERENCES shop.customers,
  status text NOT NULL, total numeric NOT NULL, tax numeric NOT NULL, placed_at timestamptz NOT NULL, due_on date NOT NULL);
CREATE TABLE shop.items (order_id bigint REFERENCES shop.orders, line integer, sku text NOT NULL, quantity integer NOT NULL, PRIMARY KEY (order_id, line));
CREATE TABLE shop.payments (id bigint PRIMARY KEY, order_id bigint NOT NULL REFERENCES shop.orders, amount numeric NOT NULL);
CREATE TABLE shop.labels (order_id bigint PRIMARY KEY REFERENCES shop.orders, carrier text NOT NULL);
CREATE TABLE shop.tickets (id bigint PRIMARY KEY, tenant_id bigint NOT NULL, subject text NOT NULL);

CREATE SCHEMA clinic;
CREATE TABLE clinic.patients (id integer PRIMARY KEY, record_no text NOT NULL UNIQUE, town text NOT NULL, deposit numeric NOT NULL, guardian_id integer REFERENCES clinic.patients);
CREATE TABLE clinic.visits (id integer PRIMARY KEY, patient_id integer NOT NULL REFERENCES clinic.patients, escort_id integer REFERENCES clinic.patients,
  kind text NOT NULL, fee numeric NOT NULL, surcharge numeric NOT NULL, began_at timestamp NOT NULL, billed_on date NOT NULL);
CREATE TABLE clinic.doses (visit_id integer REFERENCES clinic.visits, position integer, drug text NOT NULL, units integer NOT NULL, PRIMARY KEY (visit_id, position));
CREATE TABLE clinic.claims (id integer PRIMARY KEY, visit_id integer NOT NULL REFERENCES clinic.visits, paid numeric NOT NULL);
CREATE TABLE clinic.summaries (visit_id integer NOT NULL UNIQUE REFERENCES clinic.visits, author text NOT NULL);
CREATE TABLE clinic.letters (id integer PRIMARY KEY, practice_id integer NOT NULL, title text NOT NULL);
