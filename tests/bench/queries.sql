-- Ordinary database work: inserts, indexes, a join and sorting.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, price REAL, note TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200000)
INSERT INTO orders SELECT i, i * 7919 % 50021, i * 31 % 997 / 7.0, printf('note %x', i * 104729) FROM n;
CREATE INDEX by_customer ON orders(customer);
CREATE INDEX by_note ON orders(note);
SELECT count(*), sum(b.price) FROM orders a JOIN orders b ON a.customer = b.customer WHERE a.id % 10 = 0;
SELECT customer, avg(price), max(note) FROM orders GROUP BY customer ORDER BY 2 DESC LIMIT 5;
