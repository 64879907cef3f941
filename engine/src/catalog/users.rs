//! Changes and shows users and their grants.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Directory;
use crate::context::Context;
use crate::error::from_catalog;
use crate::run::report;
use crate::statement::text::identifier;
use crate::statement::{Manage, same_name};
use crate::{Error, Result};

pub(crate) async fn manage(context: &Arc<Context>, change: &Manage) -> Result<()> {
    let directory = Directory::new(context);
    let store = directory.for_admin("manage users and grants")?;
    let done = match change {
        Manage::Create {
            name,
            if_exists,
            password,
            admin,
        } => store.create_user(name, password, *admin, *if_exists).await,
        Manage::Alter(name, if_missing, change) => {
            store.alter_user(name, change, *if_missing).await
        }
        Manage::Drop(name, if_missing) => store.drop_user(name, *if_missing).await,
        Manage::Grant { catalog, user } => store.grant_select(catalog, user).await,
        Manage::Revoke { catalog, user } => store.revoke_select(catalog, user).await,
    };
    done.map_err(from_catalog)
}

pub(super) async fn show_users(directory: &Directory) -> Result<RecordBatch> {
    let accounts = directory
        .for_admin("list users")?
        .accounts()
        .await
        .map_err(from_catalog)?;
    let role = |is_admin| if is_admin { "admin" } else { "reader" }.to_owned();
    let (names, roles) = accounts
        .into_iter()
        .map(|(user, may)| (user.name, role(may.is_admin())))
        .unzip();
    Ok(report::table([("name", names), ("role", roles)]))
}

/// A reader is shown their own.
pub(super) async fn show_grants(
    context: &Context,
    directory: &Directory,
    of: Option<&str>,
) -> Result<RecordBatch> {
    let (own, catalogs) = (context.caller.user.name(), directory.catalogs().await?);
    let mut grants = Vec::new();
    if !context.caller.is_admin() && of.is_none_or(|name| same_name(name, own)) {
        grants.extend(
            catalogs
                .into_iter()
                .map(|catalog| (own.to_owned(), catalog.name)),
        );
    } else {
        let store = directory.for_admin("see another user's grants")?;
        let mut accounts = store.accounts().await.map_err(from_catalog)?;
        if let Some(name) = of {
            accounts.retain(|(user, _)| same_name(&user.name, name));
            if accounts.is_empty() {
                return Err(Error::invalid(format!(
                    "user {} does not exist",
                    identifier(name)
                )));
            }
        }
        for (user, may) in accounts {
            let granted = catalogs.iter().filter(|catalog| may.is_granted(catalog));
            grants.extend(granted.map(|catalog| (user.name.clone(), catalog.name.clone())));
        }
    }
    let privileges = vec!["SELECT".to_owned(); grants.len()];
    let (users, catalogs) = grants.into_iter().unzip();
    Ok(report::table([
        ("user", users),
        ("catalog", catalogs),
        ("privilege", privileges),
    ]))
}
