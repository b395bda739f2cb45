package votes

import "math"

// fit is the likeliest Bradley-Terry model of some matches: a beats b with the probability
// sigmoid(strength[a] - strength[b]). A tie is half a win and half a loss. The strengths add up to zero.
type fit struct {
	matches     []match
	strength    []float64
	information cholesky // the log-likelihood's negated Hessian
}

// newFit uses Newton's method. The matches must be strongly connected, or no model is likeliest.
func newFit(models int, matches []match) *fit {
	const tolerance, maxSteps = 1e-7, 1000
	f := &fit{matches: matches, strength: make([]float64, models)}
	for range maxSteps {
		step := f.newtonStep()
		longest := 0.0
		for _, m := range matches {
			longest = max(longest, math.Abs(step[m.a]-step[m.b]))
		}
		if longest < tolerance {
			break
		}
		// A logistic likelihood always rises along a step that is shortened by this factor.
		for i := range step {
			f.strength[i] += step[i] * math.Log1p(longest) / longest
		}
	}
	return f
}

func (f *fit) winRate(m match) float64 { return 1 / (1 + math.Exp(f.strength[m.b]-f.strength[m.a])) }

func (f *fit) newtonStep() []float64 {
	n := len(f.strength)
	gradient, information := make([]float64, n), make([][]float64, n)
	for i := range information {
		information[i] = make([]float64, i+1)
		for j := range information[i] {
			information[i][j] = 1 // votes say nothing of the strengths' sum, which this pins
		}
	}
	for _, m := range f.matches {
		p := f.winRate(m)
		surprise, weight := m.wins+m.ties/2-m.votes()*p, m.votes()*p*(1-p)
		gradient[m.a] += surprise
		gradient[m.b] -= surprise
		information[m.a][m.a] += weight
		information[m.b][m.b] += weight
		information[max(m.a, m.b)][min(m.a, m.b)] -= weight
	}
	f.information = factor(information)
	return f.information.solve(gradient)
}

// standardError is that of a weighted sum of strengths, whose weights add up to zero. It is the sandwich estimate, which
// takes each match's variance from its votes, since ties make that smaller than the model says.
func (f *fit) standardError(weights []float64) float64 {
	const priorVotes = 8 // with the model's own variance, so that a few votes that agree don't look certain
	influence, variance := f.information.solve(weights), 0.0
	for _, m := range f.matches {
		p, leverage := f.winRate(m), influence[m.a]-influence[m.b]
		squares := m.wins*(1-p)*(1-p) + m.ties*(0.5-p)*(0.5-p) + m.losses*p*p
		variance += leverage * leverage * m.votes() * (squares + priorVotes*p*(1-p)) / (m.votes() + priorVotes)
	}
	return math.Sqrt(variance)
}

// cholesky has the rows of a lower triangle L, and stands for L times its transpose.
type cholesky [][]float64

// factor overwrites the lower triangle of a positive definite matrix.
func factor(rows [][]float64) cholesky {
	for i, row := range rows {
		for j := range i {
			row[j] = (row[j] - dot(row[:j], rows[j])) / rows[j][j]
		}
		row[i] = math.Sqrt(row[i] - dot(row[:i], row))
	}
	return rows
}

// solve overwrites x with the vector that the matrix maps to it.
func (c cholesky) solve(x []float64) []float64 {
	for i, row := range c {
		x[i] = (x[i] - dot(row[:i], x)) / row[i]
	}
	for i := len(c) - 1; i >= 0; i-- {
		x[i] /= c[i][i]
		for j, l := range c[i][:i] {
			x[j] -= l * x[i]
		}
	}
	return x
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
