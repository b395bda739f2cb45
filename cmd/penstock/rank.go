package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
)

type rankCommand struct {
	Votes string `required:"" placeholder:"FILE" help:"JSONL of {\"a\", \"b\", \"winner\"}, as export writes it; - is the standard input."`
	JSON  bool   `help:"Print the ratings as JSON."`
}

// Run prints whatever ratings follow, but fails unless they are on one scale, so that no script takes the first for the best.
func (c *rankCommand) Run() error {
	tally, err := votes.ReadFile(c.Votes)
	if err != nil {
		return err
	}
	ratings, err := tally.Rate()
	if err != nil {
		return err
	}
	if ratings.Skipped > 0 {
		fmt.Fprintf(os.Stderr, "votes left out because they compare a model with itself: %d\n", ratings.Skipped)
	}
	if c.JSON {
		err = printJSON(ratings)
	} else {
		err = printRatings(ratings.Models)
	}
	if err == nil && len(ratings.Notes) > 0 {
		return errors.New("these votes can't put every model on one scale:\n  " + strings.Join(ratings.Notes, "\n  "))
	}
	return err
}

func printRatings(models []votes.Rating) error {
	table := tabwriter.NewWriter(cli.Stdout, 0, 0, 2, ' ', 0)
	for i, m := range models {
		if i == 0 {
			fmt.Fprintln(table, "model\telo\t95% interval\tvotes")
		} else if m.Group != models[i-1].Group {
			fmt.Fprintln(table, "\t\t\t\non a scale of their own:\t\t\t")
		}
		name := m.Name
		if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
			name = strconv.Quote(name)
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.0f to %.0f\t%d\n", name, m.Elo, m.Low, m.High, m.Votes)
	}
	return table.Flush()
}
