// Command runbook turns docs/runbook.md into the HTML that the status page serves. It is
// a module of its own, so that the library does not depend on a Markdown parser.
package main

//go:generate go run .

import (
	"bytes"
	"log"
	"net/url"
	"os"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	tables "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
)

const (
	source = "../../docs/runbook.md"
	path   = "../page/runbook.html"
	notice = "<!-- Generated from docs/runbook.md by go generate in metrics/runbook. DO NOT EDIT. -->\n"
)

// manual is where the pages are that the runbook links to.
var manual = url.URL{Scheme: "https", Host: "github.com", Path: "/tiercache/tiercache/blob/main/docs/"}

func main() {
	page, err := render()
	if err == nil {
		err = os.WriteFile(path, page, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func render() ([]byte, error) {
	markdown, err := os.ReadFile(source)
	if err != nil {
		return nil, err
	}
	converter := goldmark.New(goldmark.WithExtensions(extension.Table), goldmark.WithParserOptions(parser.WithAutoHeadingID()))
	document := converter.Parser().Parse(text.NewReader(markdown))
	for _, edit := range []ast.Walker{linkToManual, nameColumns(markdown)} {
		if err := ast.Walk(document, edit); err != nil {
			return nil, err
		}
	}
	page := bytes.NewBufferString(notice)
	err = converter.Renderer().Render(page, markdown, document)
	return page.Bytes(), err
}

// linkToManual makes a link to another page absolute, since only the runbook is served.
func linkToManual(node ast.Node, entering bool) (ast.WalkStatus, error) {
	link, ok := node.(*ast.Link)
	if !ok || !entering || bytes.HasPrefix(link.Destination, []byte("#")) {
		return ast.WalkContinue, nil
	}
	address, err := manual.Parse(string(link.Destination))
	if err != nil {
		return ast.WalkStop, err
	}
	link.Destination = []byte(address.String())
	return ast.WalkContinue, nil
}

// nameColumns gives each cell its column's title, for a phone that shows no columns.
func nameColumns(markdown []byte) ast.Walker {
	return func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if row, ok := node.(*tables.TableRow); ok && entering {
			title := row.Parent().FirstChild().FirstChild()
			for cell := row.FirstChild(); cell != nil; cell, title = cell.NextSibling(), title.NextSibling() {
				cell.SetAttributeString("data-column", title.Lines().Value(markdown))
			}
		}
		return ast.WalkContinue, nil
	}
}
