//! What a session may do. No statement changes it.

use trawl_scanner::Grant;

use crate::statement::RelationOptions;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Rights {
    /// For bare paths. A catalog's table brings the right to its own location.
    pub grant: Grant,
    /// Whether a relation may name its own endpoint and credentials.
    pub may_choose_store: bool,
}

impl Rights {
    /// `COPY` and every relation pass here, those inside views too: a view lends no rights.
    pub fn check_options(&self, options: &RelationOptions) -> Result<()> {
        if options.chooses_store() && !self.may_choose_store {
            return Err(Error::new(
                ErrorKind::Denied,
                "store options are not allowed on a server, which reads with its own credentials or a catalog's",
            ));
        }
        Ok(())
    }
}
