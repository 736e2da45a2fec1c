//! Symbolizer markup: <https://llvm.org/docs/SymbolizerMarkupFormat.html>.

mod element;
mod filter;
mod layout;
mod pen;

pub(crate) use self::element::MarkupElement;
pub(crate) use self::filter::MarkupFilter;
pub(crate) use self::layout::MarkupLayout;
