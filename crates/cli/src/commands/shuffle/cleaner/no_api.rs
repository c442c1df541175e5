//! In place of `api`, in a build without the feature `kubernetes`. Its settings refuse the cleaner.

use std::collections::BTreeMap;

use super::label::LabelValue;
use super::policy::Pods;

pub(super) enum ApiServer {}

impl ApiServer {
    pub(super) async fn find() -> anyhow::Result<Self> {
        anyhow::bail!("this program was built without the feature `kubernetes`")
    }

    pub(super) async fn pods<'a>(
        &self,
        _: &[LabelValue<'a>],
    ) -> anyhow::Result<BTreeMap<&'a str, Pods>> {
        match *self {}
    }
}
