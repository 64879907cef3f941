//! The statements that manage users and their grants.

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use secrecy::SecretString;
use trawl_catalog::{IfExists, IfMissing, UserChange};

use super::command::{expect, identifier, if_missing, string, words};

pub(crate) enum Manage {
    Create {
        name: String,
        if_exists: IfExists,
        password: SecretString,
        admin: bool,
    },
    Alter(String, IfMissing, UserChange),
    Drop(String, IfMissing),
    Grant {
        catalog: String,
        user: String,
    },
    Revoke {
        catalog: String,
        user: String,
    },
}

/// `None` if the statement is of another kind.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<Manage>, ParserError> {
    Ok(Some(if words(parser, "CREATE USER") {
        let if_exists = match words(parser, "IF NOT EXISTS") {
            true => IfExists::Keep,
            false => IfExists::Fail,
        };
        let (name, change) = (identifier(parser)?.value, change(parser)?);
        let Some(password) = change.password else {
            return parser.expected("PASSWORD", parser.peek_token());
        };
        let admin = change.admin.unwrap_or(false);
        Manage::Create {
            name,
            if_exists,
            password,
            admin,
        }
    } else if words(parser, "ALTER USER") {
        let if_missing = if_missing(parser);
        let (name, change) = (identifier(parser)?.value, change(parser)?);
        if change.password.is_none() && change.admin.is_none() {
            return parser.expected("PASSWORD, ADMIN or NOT ADMIN", parser.peek_token());
        }
        Manage::Alter(name, if_missing, change)
    } else if words(parser, "DROP USER") {
        let if_missing = if_missing(parser);
        Manage::Drop(identifier(parser)?.value, if_missing)
    } else if words(parser, "GRANT") {
        let (catalog, user) = grant(parser, "TO")?;
        Manage::Grant { catalog, user }
    } else if words(parser, "REVOKE") {
        let (catalog, user) = grant(parser, "FROM")?;
        Manage::Revoke { catalog, user }
    } else {
        return Ok(None);
    }))
}

fn change(parser: &mut Parser) -> Result<UserChange, ParserError> {
    let mut change = UserChange::default();
    let _optional = words(parser, "WITH");
    loop {
        if change.password.is_none() && words(parser, "PASSWORD") {
            change.password = Some(string(parser, "a password in single quotes")?.into());
        } else if change.admin.is_none() && words(parser, "ADMIN") {
            change.admin = Some(true);
        } else if change.admin.is_none() && words(parser, "NOT ADMIN") {
            change.admin = Some(false);
        } else {
            return Ok(change);
        }
    }
}

fn grant(parser: &mut Parser, preposition: &str) -> Result<(String, String), ParserError> {
    expect(parser, "SELECT ON CATALOG")?;
    let catalog = identifier(parser)?.value;
    expect(parser, preposition)?;
    Ok((catalog, identifier(parser)?.value))
}
