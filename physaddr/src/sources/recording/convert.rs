//! Converts between the types that a recording holds and the model's.

use std::sync::Arc;

use crate::model::address::{FileOffset, PhysAddr, VirtAddr};
use crate::model::chunk::{BinaryId, MappingId, ObjectId, ProcessId, SiteId, ThreadId};
use crate::model::layout::LayoutId;

/// The form in which a recording holds an `M`.
pub trait Wire<M> {
    fn of(model: &M) -> Self;
    fn into_model(self) -> M;
}

macro_rules! unchanged {
    ($($plain:ty),*) => {$(
        impl Wire<$plain> for $plain {
            fn of(model: &$plain) -> Self {
                model.clone()
            }

            fn into_model(self) -> $plain {
                self
            }
        }
    )*};
}

unchanged!(bool, u16, u32, u64, i32, String, Arc<str>);
// Each is a plain number.
unchanged!(ProcessId, ThreadId, MappingId, BinaryId, SiteId, ObjectId, LayoutId);
// Each is a string such as `"0x7f00"`, since many JSON readers round large numbers.
unchanged!(VirtAddr, PhysAddr, FileOffset);

impl<M, W: Wire<M>> Wire<Option<M>> for Option<W> {
    fn of(model: &Option<M>) -> Self {
        model.as_ref().map(W::of)
    }

    fn into_model(self) -> Option<M> {
        self.map(W::into_model)
    }
}

impl<M, W: Wire<M>> Wire<Vec<M>> for Vec<W> {
    fn of(model: &Vec<M>) -> Self {
        model.iter().map(W::of).collect()
    }

    fn into_model(self) -> Vec<M> {
        self.into_iter().map(W::into_model).collect()
    }
}

impl<M, N, V: Wire<M>, W: Wire<N>> Wire<(M, N)> for (V, W) {
    fn of(model: &(M, N)) -> Self {
        (V::of(&model.0), W::of(&model.1))
    }

    fn into_model(self) -> (M, N) {
        (self.0.into_model(), self.1.into_model())
    }
}

/// Defines JSON objects, each from the members of a model's struct that it holds. Members after `without` are not
/// held, and are read as their defaults.
macro_rules! objects {
    ($(
        $(#[$attribute:meta])* $name:ident = $model:ty { $($(#[$on_key:meta])* $key:ident: $held:ty,)* }
        $(without $($absent:ident),*)?;
    )*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub struct $name {
            $($(#[$on_key])* $key: $held,)*
        }

        impl Wire<$model> for $name {
            fn of(model: &$model) -> Self {
                Self { $($key: Wire::of(&model.$key),)* }
            }

            fn into_model(self) -> $model {
                type Model = $model;
                Model { $($key: self.$key.into_model(),)* $($($absent: Default::default(),)*)? }
            }
        }
    )*};
}

/// Defines JSON strings, each for one variant of a model's enum.
macro_rules! words {
    ($($name:ident = $model:ty { $($variant:ident: $word:literal,)* };)*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl Wire<$model> for $name {
            fn of(model: &$model) -> Self {
                match model {
                    $(<$model>::$variant => Self::$variant,)*
                }
            }

            fn into_model(self) -> $model {
                match self {
                    $(Self::$variant => <$model>::$variant,)*
                }
            }
        }
    )*};
}

pub(super) use {objects, words};
