//! Symbolizer markup: <https://llvm.org/docs/SymbolizerMarkupFormat.html>.

mod element;
mod filter;
mod layout;
mod pen;

pub(crate) use self::element::Element;
pub(crate) use self::filter::Filter;
pub(crate) use self::layout::Layout;
