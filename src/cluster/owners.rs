// SHIM: the whole file. Use `plan::ownership::next_write` and `write::send_pending`.

use super::{api::Api, write};
pub use crate::plan::ownership::next_write as first_unowned; // SHIM
use crate::{api_error::ApiError, model::pending_write::PendingWrite};

impl PendingWrite {
    // SHIM
    pub async fn mend(&self, api: &Api) -> Result<(), ApiError> {
        write::send_pending(api, self).await
    }
}
