//! GitHub's numbers, each of a type of its own so that one cannot be passed for another.

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, sqlx::Type)]
        #[sqlx(transparent, no_pg_array)]
        pub struct $name(pub i64);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

ids!(
    InstallationId,
    RepositoryId,
    PullNumber,
    CommentId,
    CheckRunId,
    RunId,
    ArtifactId
);

impl PullNumber {
    /// What the store writes where there is no pull request.
    pub const NONE: Self = Self(0);
}
