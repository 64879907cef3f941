//! What a session may do. No statement changes it.

use trawl_scanner::Grant;

use crate::statement::Relation;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Rights {
    /// For bare paths. A catalog's table brings the right to its own location.
    pub grant: Grant,
    /// Whether a relation may name its own endpoint and credentials.
    pub may_choose_store: bool,
}

impl Rights {
    /// Every relation passes here, those inside views too: a view lends no rights.
    pub fn check_relation(&self, relation: &Relation) -> Result<()> {
        if relation.options.chooses_store() && !self.may_choose_store {
            return Err(Error::new(
                ErrorKind::Denied,
                "s3.* options are not allowed on a server, which reads with its own credentials or a catalog's",
            ));
        }
        Ok(())
    }
}
