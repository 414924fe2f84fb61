-- Rows on which each denied draft and its corrected form give different answers.
INSERT INTO shop.customers SELECT n, 'c' || n, 'k' || n % 3, n * 7, CASE WHEN n % 4 = 0 THEN n - 1 END FROM generate_series(1, 30) n;
INSERT INTO shop.orders
  SELECT n, 1 + n * n % 23, CASE WHEN n % 3 = 0 THEN 1 + n % 5 END, 'k' || n % 2, 10 + n * n % 97, 1 + n % 7,
    date '2025-12-01' + n / 3 + (ARRAY[time '00:00', '13:30', '23:59:59.5'])[1 + n % 3], date '2025-12-01' + n / 3
  FROM generate_series(1, 1200) n;
INSERT INTO shop.items SELECT o, line, 'k' || line % 2, line FROM generate_series(1, 1100) o, generate_series(1, 1 + o % 4) line;
INSERT INTO shop.payments SELECT n, 1 + n / 2, n % 50 FROM generate_series(1, 1500) n;
INSERT INTO shop.labels SELECT n, 'k' || n % 2 FROM generate_series(1, 600) n;

INSERT INTO clinic.patients SELECT id, email, country, credit, referrer_id FROM shop.customers;
INSERT INTO clinic.visits SELECT id, customer_id, approver_id, status, total, tax, placed_at, due_on FROM shop.orders;
INSERT INTO clinic.doses SELECT * FROM shop.items;
INSERT INTO clinic.claims SELECT * FROM shop.payments;
INSERT INTO clinic.summaries SELECT * FROM shop.labels;
