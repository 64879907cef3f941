-- Format version 1. Released stores hold exactly this: a change needs a new version and a migration.
-- A `key` is the case-folded form of the name beside it. Ids are random, so that nothing created
-- later under an old name can be mistaken for what had it before.

CREATE TABLE catalogs (
  id INTEGER PRIMARY KEY,
  key TEXT NOT NULL UNIQUE,
  name TEXT NOT NULL,
  version INTEGER NOT NULL,
  properties TEXT NOT NULL -- JSON object
) STRICT;

-- A row is an external table if it has a location, and a view if it has SQL.
CREATE TABLE definitions (
  catalog_id INTEGER NOT NULL REFERENCES catalogs ON DELETE CASCADE,
  database_key TEXT NOT NULL,
  key TEXT NOT NULL,
  database_name TEXT NOT NULL,
  name TEXT NOT NULL,
  columns TEXT NOT NULL, -- JSON array
  location TEXT,
  format TEXT,
  options TEXT, -- JSON object
  sql TEXT,
  scope_catalog_key TEXT,
  scope_catalog TEXT,
  scope_database TEXT,
  PRIMARY KEY (catalog_id, database_key, key),
  CHECK ((location IS NULL) <> (sql IS NULL))
) STRICT;

CREATE TABLE users (
  id INTEGER PRIMARY KEY,
  key TEXT NOT NULL UNIQUE,
  name TEXT NOT NULL,
  admin INTEGER NOT NULL,
  password_hash TEXT NOT NULL, -- PHC string
  password_version INTEGER NOT NULL
) STRICT;

CREATE TABLE grants (
  user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
  catalog_id INTEGER NOT NULL REFERENCES catalogs ON DELETE CASCADE,
  privilege TEXT NOT NULL,
  PRIMARY KEY (user_id, catalog_id, privilege)
) STRICT, WITHOUT ROWID;

INSERT INTO catalogs VALUES (0, 'local', 'local', 1, '{}');
