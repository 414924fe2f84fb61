UPDATE customers SET newsletter = false WHERE lower(email) LIKE '%@example.com';
