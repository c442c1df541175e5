//! The names of merged files, finished or not.

use emberwire_blocks::layout;

use crate::service::error::RequestError;

/// Leaves room for the rest of the longest name, within the 255 bytes that file systems allow.
const MAX_APP_ID_LEN: usize = 181;

/// The files of a partition, in the order in which they get their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Data,
    Meta,
    Index,
}

/// A file's name, without its application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileName {
    pub(super) shuffle_id: i32,
    pub(super) merge_id: i32,
    pub(super) reduce_id: i32,
    pub(super) part: Part,
    /// Until it is finished, a file bears a mark that no other process or attempt has.
    pub(super) draft: Option<u64>,
}

impl Part {
    pub(super) fn next(self) -> Option<Self> {
        match self {
            Self::Data => Some(Self::Meta),
            Self::Meta => Some(Self::Index),
            Self::Index => None,
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Meta => "meta",
            Self::Index => "index",
        }
    }
}

impl FileName {
    pub(super) fn spell(self, app_id: &str) -> String {
        let Self { shuffle_id, merge_id, reduce_id, part, draft } = self;
        let name = layout::merged_file(app_id, shuffle_id, merge_id, reduce_id, part.extension());
        draft.map(|mark| format!("{name}.{mark:016x}.tmp")).unwrap_or(name)
    }

    /// Gives `None` for every file that is not this application's, though its id may begin
    /// another's.
    pub(super) fn parse(text: &str, app_id: &str) -> Option<Self> {
        let rest = text.strip_prefix("shuffleMerged_")?.strip_prefix(app_id)?.strip_prefix('_')?;
        let mut fields = rest.split(['_', '.']);
        let mut number = || fields.next()?.parse().ok();
        let (shuffle_id, merge_id, reduce_id) = (number()?, number()?, number()?);
        let extension = fields.next()?;
        let mut parts = [Part::Data, Part::Meta, Part::Index].into_iter();
        let part = parts.find(|part| part.extension() == extension)?;
        let draft = fields.next().and_then(|mark| u64::from_str_radix(mark, 16).ok());
        Some(Self { shuffle_id, merge_id, reduce_id, part, draft })
            .filter(|name| name.spell(app_id) == text)
    }
}

/// Refuses an id that cannot be part of a file's name.
pub(in crate::service) fn check_app_id(app_id: &str) -> Result<(), RequestError> {
    if app_id.len() > MAX_APP_ID_LEN || app_id.contains(['/', '\\', '\0']) {
        return Err(RequestError::Invalid(format!(
            "the application id {app_id:?} cannot name merged files: it may have up to \
             {MAX_APP_ID_LEN} bytes, and no slash, backslash or NUL"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_belongs_to_one_application() {
        for draft in [None, Some(0xabc)] {
            let name =
                FileName { shuffle_id: 1, merge_id: 2, reduce_id: 3, part: Part::Meta, draft };
            assert_eq!(FileName::parse(&name.spell("a"), "a"), Some(name));
            for other in ["a_1", "a_1_2_3.meta.", "a_1_2_3.meta", "ab", ""] {
                assert_eq!(FileName::parse(&name.spell(other), "a"), None, "{other}");
                assert_eq!(FileName::parse(&name.spell("a"), other), None, "{other}");
            }
        }
    }

    #[test]
    fn the_longest_name_fits() {
        let (most, draft) = (i32::MAX, Some(u64::MAX));
        let name = FileName {
            shuffle_id: most,
            merge_id: most,
            reduce_id: most,
            part: Part::Index,
            draft,
        };
        assert_eq!(name.spell(&"a".repeat(MAX_APP_ID_LEN)).len(), 255);
    }
}
