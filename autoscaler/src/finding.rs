//! What `check --live` learns.

use crate::fault::Fault;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Finding {
    Fine(String),
    /// It works, but likely not as the user means it to.
    Warning(String),
    Problem(String),
}

impl Finding {
    pub(crate) fn of(tried: Result<String, Fault>) -> Self {
        tried.map_or_else(|fault| Self::Problem(fault.message), Self::Fine)
    }
}
