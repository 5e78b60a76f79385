//! The settings of `submit`, `master` and `worker`, from wherever they are written.
//!
//! [`settings!`](crate::settings!) declares each setting once. That makes it a flag, a variable and a key of the config
//! file. Each of those sources is read into a [`Layer`], which holds only what the source gives. Layers merge, and
//! [`Layer::resolve`] then fills in the defaults.

mod field;
mod layer;
mod setting;
#[cfg(test)]
mod tests;

use std::fmt::Debug;

pub use field::{Field, Label};
pub use layer::{Layer, Place, Problem, SourceError};
pub use setting::{Setting, Syntax, bytes, choice, number, optional_switch, parsed, path, switch, text};

/// A struct that [`settings!`](crate::settings!) has declared. Use it through a [`Layer`].
pub trait Settings {
    /// A struct with the same fields, each in an `Option` that is `None` until a source gives it.
    type Given: Clone + Debug + Default;

    /// The fields of `given` and of the structs that it includes, for access by key.
    fn fields(given: &mut Self::Given) -> Vec<Box<dyn Field + '_>>;

    fn merge(lower: &mut Self::Given, upper: &Self::Given);

    fn with_defaults(given: &Self::Given) -> Self;
}

/// Declares a struct of settings. A field's name is its key, its comment is its help, and a [`Setting`] follows `=`.
///
/// ```text
/// settings! {
///     pub struct Options under "A heading in --help" {
///         /// The port to listen on
///         pub port: u16 = number("PORT", 0..=u16::MAX).or(7077),
///         /// The memory to offer
///         pub memory: Option<Size> = parsed("SIZE").optional(),
///         /// A folder of inputs
///         pub data: Vec<PathBuf> = path("DIR").repeated(),
///     }
///     including {
///         pub web: WebOptions,
///     }
/// }
/// ```
///
/// The heading may be left out. So may `including`, which names other such structs, whose keys join this one's.
#[macro_export]
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(under $heading:literal)? {
            $($(#[doc = $help:literal])+ $field_visibility:vis $field:ident: $type:ty = $setting:expr,)*
        }
        $(including {
            $($part_visibility:vis $part:ident: $part_type:ty,)+
        })?
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        $visibility struct $name {
            $($(#[doc = $help])+ $field_visibility $field: $type,)*
            $($($part_visibility $part: $part_type,)+)?
        }

        // The block keeps these names out of the caller's module.
        const _: () = {
            #[derive(Clone, Debug, Default)]
            $visibility struct Given {
                $($field_visibility $field: Option<$type>,)*
                $($($part_visibility $part: <$part_type as $crate::settings::Settings>::Given,)+)?
            }

            struct Declarations {
                $($field: $crate::settings::Setting<$type>,)*
            }

            static DECLARED: std::sync::LazyLock<Declarations> =
                std::sync::LazyLock::new(|| Declarations { $($field: $setting,)* });

            impl $crate::settings::Settings for $name {
                type Given = Given;

                fn fields(given: &mut Given) -> Vec<Box<dyn $crate::settings::Field + '_>> {
                    const HEADING: &str = concat!($($heading)?);
                    let own: Vec<Box<dyn $crate::settings::Field + '_>> = vec![$({
                        let (key, help) = (stringify!($field), concat!($($help),+));
                        let label = $crate::settings::Label { key, help, heading: HEADING };
                        DECLARED.$field.field(label, &mut given.$field)
                    }),*];
                    own.into_iter()
                        $($(.chain(<$part_type as $crate::settings::Settings>::fields(&mut given.$part)))+)?
                        .collect()
                }

                fn merge(lower: &mut Given, upper: &Given) {
                    $(DECLARED.$field.merge(&mut lower.$field, &upper.$field);)*
                    $($(<$part_type as $crate::settings::Settings>::merge(&mut lower.$part, &upper.$part);)+)?
                }

                fn with_defaults(given: &Given) -> Self {
                    Self {
                        $($field: DECLARED.$field.resolve(&given.$field),)*
                        $($($part: <$part_type as $crate::settings::Settings>::with_defaults(&given.$part),)+)?
                    }
                }
            }
        };
    };
}
