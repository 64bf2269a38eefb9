//! Parses a library's source, and collects for each module what the checks look at.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::{
    ext::IdentExt,
    parse::{ParseStream, Parser},
    visit::{self, Visit},
};

/// The text of each file, by its path, such as `src/lib.rs`.
pub type Sources = BTreeMap<String, String>;

/// The segments of a path. The last one of a glob import is `*`.
pub type Segments = Vec<String>;

/// Every module of a library, by its path from the root. The root's path is empty.
pub type Modules = BTreeMap<Segments, Module>;

/// One module, without the modules inside it.
#[derive(Default)]
pub struct Module {
    /// The file that holds the module. An inline module shares its parent's.
    pub file: String,
    /// The paths that the code names, as written. Test code is left out.
    pub paths: Vec<Segments>,
    /// The path behind each name that a `use` brings into scope. Test code is left out.
    pub uses: BTreeMap<String, Segments>,
    /// The name of each struct, enum, union, trait and type alias, including those in test code.
    pub type_names: Vec<String>,
    /// Every identifier, including those in test code.
    pub identifiers: BTreeSet<String>,
}

/// Parses `src/lib.rs`, and each file that a `mod` line leads to.
pub fn parse_library(sources: &Sources) -> Modules {
    let mut collector = Collector {
        sources,
        modules: Modules::new(),
        module_path: Segments::new(),
        in_test_code: false,
    };
    collector.collect_file("src/lib.rs");
    collector.modules
}

struct Collector<'a> {
    sources: &'a Sources,
    modules: Modules,
    /// The module that is being visited.
    module_path: Segments,
    in_test_code: bool,
}

impl Collector<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.module_path.clone()).or_default()
    }

    fn collect_file(&mut self, file: &str) {
        let Some(text) = self.sources.get(file) else {
            panic!("a `mod` line leads to {file}, which does not exist");
        };
        let syntax =
            syn::parse_file(text).unwrap_or_else(|error| panic!("cannot parse {file}: {error}"));
        self.module().file = file.to_owned();
        self.visit_file(&syntax);
    }

    /// The file of the module that is being visited, when that module is not inline.
    fn module_file(&self) -> String {
        let stem = format!("src/{}", self.module_path.join("/"));
        let folder_file = format!("{stem}/mod.rs");
        if self.sources.contains_key(&folder_file) {
            folder_file
        } else {
            format!("{stem}.rs")
        }
    }

    fn collect_use(&mut self, mut path: Segments, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(parent) => {
                path.push(name_of(&parent.ident));
                self.collect_use(path, &parent.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.collect_use(path.clone(), item);
                }
            }
            syn::UseTree::Glob(_) => {
                path.push("*".to_owned());
                self.module().paths.push(path);
            }
            syn::UseTree::Name(leaf) => self.add_use(path, &leaf.ident, None),
            syn::UseTree::Rename(leaf) => self.add_use(path, &leaf.ident, Some(&leaf.rename)),
        }
    }

    fn add_use(&mut self, mut path: Segments, last: &syn::Ident, rename: Option<&syn::Ident>) {
        // `use a::{self}` means `use a`.
        if last != "self" {
            path.push(name_of(last));
        }
        let name = match rename {
            Some(rename) => name_of(rename),
            None => path[path.len() - 1].clone(),
        };
        self.module().paths.push(path.clone());
        self.module().uses.entry(name).or_insert(path);
    }

    /// Finds the paths in a macro's arguments, which need not follow Rust's grammar.
    fn collect_tokens(&mut self, input: ParseStream) -> syn::Result<()> {
        while !input.is_empty() {
            if input.fork().parse::<syn::ExprPath>().is_ok() {
                self.visit_expr_path(&input.parse()?);
            } else if let TokenTree::Group(group) = input.parse()? {
                self.visit_token_stream(&group.stream());
            }
        }
        Ok(())
    }

    /// Visits one node, so that a `#[cfg(test)]` on it does not reach the nodes after it.
    fn with_cfg_scope(&mut self, visit_node: impl FnOnce(&mut Self)) {
        let was_in_test_code = self.in_test_code;
        visit_node(self);
        self.in_test_code = was_in_test_code;
    }
}

impl Visit<'_> for Collector<'_> {
    // syn visits the attributes of a node before the rest of it.
    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        if is_cfg_test(attribute) {
            self.in_test_code = true;
        }
        visit::visit_attribute(self, attribute);
    }

    fn visit_item(&mut self, item: &syn::Item) {
        // An associated type is no `Item`, so it is not collected.
        let type_name = match item {
            syn::Item::Struct(item) => Some(&item.ident),
            syn::Item::Enum(item) => Some(&item.ident),
            syn::Item::Union(item) => Some(&item.ident),
            syn::Item::Trait(item) => Some(&item.ident),
            syn::Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        if let Some(type_name) = type_name {
            self.module().type_names.push(name_of(type_name));
        }
        self.with_cfg_scope(|collector| visit::visit_item(collector, item));
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        self.with_cfg_scope(|collector| visit::visit_impl_item(collector, item));
    }

    fn visit_field(&mut self, field: &syn::Field) {
        self.with_cfg_scope(|collector| visit::visit_field(collector, field));
    }

    fn visit_stmt(&mut self, statement: &syn::Stmt) {
        self.with_cfg_scope(|collector| visit::visit_stmt(collector, statement));
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let parent_file = self.module().file.clone();
        self.module_path.push(name_of(&item.ident));
        self.module().file = parent_file;
        visit::visit_item_mod(self, item);
        if item.content.is_none() {
            self.collect_file(&self.module_file());
        }
        self.module_path.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        visit::visit_item_use(self, item);
        if !self.in_test_code {
            self.collect_use(Segments::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is local, or else comes from a `use`, which is collected by itself.
        if path.segments.len() > 1 && !self.in_test_code {
            let segments = path.segments.iter().map(|segment| name_of(&segment.ident));
            self.module().paths.push(segments.collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_ident(&mut self, identifier: &syn::Ident) {
        self.module().identifiers.insert(name_of(identifier));
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let parser = |input: ParseStream| self.collect_tokens(input);
        parser
            .parse2(tokens.clone())
            .expect("the parser accepts any token");
    }
}

fn name_of(identifier: &syn::Ident) -> String {
    identifier.unraw().to_string()
}

/// Whether the attribute is `#[cfg(test)]` or `#[cfg(all(test, ...))]`.
fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg") && has_test_condition(&attribute.meta)
}

fn has_test_condition(meta: &syn::Meta) -> bool {
    let syn::Meta::List(list) = meta else {
        return false;
    };
    let parser = syn::punctuated::Punctuated::<syn::Meta, syn::Token![,]>::parse_terminated;
    let conditions = list.parse_args_with(parser).unwrap_or_default();
    conditions.iter().any(|condition| {
        let name = condition.path();
        name.is_ident("test") || (name.is_ident("all") && has_test_condition(condition))
    })
}
