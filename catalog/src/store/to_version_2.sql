-- From format version 1 to 2, which PostgreSQL clients can sign in to.

-- As in RFC 5803. NULL until the password is next set: its hash cannot give one.
ALTER TABLE users ADD COLUMN scram_verifier TEXT;

-- Makes the salts of names that are not users.
CREATE TABLE decoy (secret BLOB NOT NULL) STRICT;
INSERT INTO decoy VALUES (randomblob(32));
