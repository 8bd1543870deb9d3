//! The one error type.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The result of a gpuwrite call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A call or a config asks for something impossible. Nothing was changed.
    Invalid,
    /// An input file is missing, damaged or of a kind that cannot be read.
    Input,
    /// The output exists, and the mode does not allow replacing it.
    Exists,
    /// Creating, writing or closing the output failed.
    Io,
    /// There is no usable GPU, or a CUDA call failed.
    Device,
    /// The ranks could not communicate, or only some of them have closed a file or left the context.
    Communication,
    /// A fault in gpuwrite.
    Internal,
    /// Another job or program is writing the output.
    Busy,
}

/// A failure, with the place where it happened. A collective call returns the same error on every rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<String>,
    dataset: Option<String>,
    rank: Option<usize>,
    /// Whether the error says that the ranks disagree. No rank may then add its own file or dataset to the
    /// error.
    is_disagreement: bool,
    payload: Option<Vec<u8>>,
}

impl Error {
    /// Makes an error, as a [`Group`](crate::Group) of your own needs to.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            file: None,
            dataset: None,
            rank: None,
            is_disagreement: false,
            payload: None,
        }))
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the file concerned, if any.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref().map(Path::new)
    }

    /// Returns the dataset concerned, if any.
    pub fn dataset(&self) -> Option<&str> {
        self.0.dataset.as_deref()
    }

    /// Returns the lowest rank that failed, or None if all ranks failed alike.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// Returns whether the ranks have made different calls, or have passed different arguments.
    pub fn is_disagreement(&self) -> bool {
        self.0.is_disagreement
    }

    /// Attaches a front end's own form of the error, such as a pickled exception. If the error is given to
    /// [`File::refuse`](crate::File::refuse), every rank gets these bytes.
    pub fn with_payload(mut self, payload: Option<Vec<u8>>) -> Self {
        self.0.payload = payload;
        self
    }

    /// Returns the bytes that [`with_payload`](Self::with_payload) has attached.
    pub fn payload(&self) -> Option<&[u8]> {
        self.0.payload.as_deref()
    }

    /// Returns the message, without the rank, the dataset or the file.
    #[doc(hidden)]
    pub fn message(&self) -> &str {
        &self.0.message
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Makes the error for ranks that have not made the same call.
    pub(crate) fn disagreement(message: impl Into<String>) -> Self {
        let mut error = Self::invalid(message);
        error.0.is_disagreement = true;
        error
    }

    /// Makes the error for a read-modify-write that cannot decode the stored chunk.
    pub(crate) fn damaged_chunk(fault: impl fmt::Display) -> Self {
        Self::io(
            "keep the rest of a chunk that is written in part",
            format!("the stored chunk is damaged: {fault}"),
        )
    }

    #[doc(hidden)]
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    #[doc(hidden)]
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("{message}; this is a fault in gpuwrite"))
    }

    /// Makes an I/O error. `action` completes the words "cannot ...".
    #[doc(hidden)]
    pub fn io(action: &str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"))
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Adds a sentence to the message.
    pub(crate) fn noting(mut self, note: &str) -> Self {
        self.0.message = format!("{}; {note}", self.0.message);
        self
    }

    // The first caller to name a file, a dataset or a rank wins, since that caller was nearest to the
    // fault.

    #[doc(hidden)]
    pub fn in_file(mut self, path: &Path) -> Self {
        if !self.0.is_disagreement {
            self.0.file.get_or_insert_with(|| path.display().to_string());
        }
        self
    }

    #[doc(hidden)]
    pub fn in_dataset(mut self, name: &str) -> Self {
        if !self.0.is_disagreement {
            self.0.dataset.get_or_insert_with(|| name.to_owned());
        }
        self
    }

    pub(crate) fn on_rank(mut self, rank: usize) -> Self {
        self.0.rank.get_or_insert(rank);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.0.rank {
            write!(f, "rank {rank}: ")?;
        }
        if let Some(dataset) = &self.0.dataset {
            write!(f, "dataset \"{dataset}\": ")?;
        }
        if let Some(file) = &self.0.file {
            write!(f, "{file}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
