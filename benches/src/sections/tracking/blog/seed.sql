-- Follows the example's schema and its users. Each has 5 posts with 5 comments each, and follows 5 others.
INSERT INTO posts (author_id, title, body)
SELECT id, 'Post ' || n, repeat('Some text. ', 150) FROM generate_series(1, 5) n, users ORDER BY n, id;

INSERT INTO comments (post_id, author_id, body)
SELECT id, 1 + (id * 31 + n * 17) % (SELECT count(*) FROM users), repeat('Well said. ', 8)
FROM generate_series(1, 5) n, posts;

INSERT INTO follows
SELECT id, 1 + (id * 7 + n * 13) % (SELECT count(*) FROM users) FROM generate_series(1, 5) n, users;
