package main

import (
	"encoding/json/v2"
	"math"
	"os/exec"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestRank(t *testing.T) {
	const lost, won = `{"a":"old","b":"new\t\u001b","winner":"b"}` + "\n", `{"a":"old","b":"new\t\u001b","winner":"a"}` + "\n"
	votes := strings.Repeat(lost, 100) + strings.Repeat(won, 10)
	rank := func(votes string, flags ...string) *exec.Cmd {
		command := penstock(t, append([]string{"rank", "--votes", "-"}, flags...)...)
		command.Stdin = strings.NewReader(votes)
		return command
	}
	testutil.Contains(t, mustRun(t, rank(votes)).stdout, `"new\t\x1b"  1200  1144 to 1256  110`, "old          800   744 to 856    110")

	var report struct {
		Models []map[string]any `json:"models"`
	}
	err := json.Unmarshal([]byte(mustRun(t, rank(votes, "--json")).stdout), &report, json.RejectUnknownMembers(true))
	if err != nil || len(report.Models) != 2 {
		t.Fatal(report, err)
	}
	if last := report.Models[1]; len(last) != 5 || last["name"] != "old" || last["votes"] != 110.0 ||
		math.Round(last["low"].(float64)) != 744 || math.Round(last["elo"].(float64)) != 800 || math.Round(last["high"].(float64)) != 856 {
		t.Error(last)
	}

	apart := wantFailure(t, rank(votes+`{"a":"x","b":"y","winner":"tie"}`), `no vote compares "x" and "y" with any other model`)
	testutil.Contains(t, apart, "1200", "on a scale of their own")
	wantFailure(t, rank(lost), `"old" never won`)
	wantFailure(t, rank(""), "no votes")
}
