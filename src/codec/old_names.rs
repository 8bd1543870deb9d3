//! Names that go once their last users have moved on.

#![allow(dead_code)]

impl super::Codec {
    pub(crate) fn plugin(self) -> Option<&'static str> {
        self.must_be_prepared().then(|| self.name())
    }
}
