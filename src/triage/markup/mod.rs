//! Symbolizer markup: <https://llvm.org/docs/SymbolizerMarkupFormat.html>.

mod element;
mod filter;
mod layout;
mod pen;

pub(super) use element::Element;
pub(crate) use filter::Filter;
pub(super) use layout::Layout;
