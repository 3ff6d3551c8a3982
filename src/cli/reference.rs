//! The commands that describe kubebale itself.

use anyhow::Result;
use clap::CommandFactory;

use super::Cli;
use super::console::Console;
use crate::load::reference;

#[derive(clap::Args)]
pub struct SchemaArgs {
    /// Print the reference of keys as Markdown instead
    #[arg(long, group = "page")]
    markdown: bool,
    /// Print the table of rules as Markdown instead
    #[arg(long, group = "page")]
    rules: bool,
}

pub fn schema(args: &SchemaArgs, console: &Console) -> Result<()> {
    console.print(match (args.markdown, args.rules) {
        (true, _) => reference::markdown(),
        (_, true) => crate::check::markdown(),
        _ => format!("{:#}\n", reference::json_schema()),
    })
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

pub fn completions(args: &CompletionsArgs, console: &Console) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "kubebale", &mut script);
    console.print(script)
}

/// One page, with a section for each command.
pub fn man(console: &Console) -> Result<()> {
    let (mut page, cli) = (Vec::new(), Cli::command());
    let top = clap_mangen::Man::new(cli.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    for command in cli.get_subcommands() {
        let (mut section, own) = (Vec::new(), clap_mangen::Man::new(command.clone()));
        own.render_description_section(&mut section)?;
        own.render_options_section(&mut section)?;
        page.extend(format!(".SH \"KUBEBALE {}\"\n", command.get_name().to_uppercase()).bytes());
        page.extend(String::from_utf8(section)?.replace(".SH ", ".SS ").bytes());
    }
    top.render_extra_section(&mut page)?;
    console.print(page)
}
