// Checks a LIF layer against a jaxsnn export, word for word. Run it in the export's folder:
//
//   iverilog -g2012 -o bench -Plif_bench.STEPS=100 ... lif_bench.v && vvp bench
//
// It expects a population "layer", fed spikes by a Dense "in" and by a Dense "loop" with a delay of 1.
// The parameters are in manifest.json.
module lif_bench #(
    parameter SAMPLES = 1, STEPS = 1, CHANNELS = 1, NEURONS = 1,
    parameter STATE_BITS = 32, STATE_FRACTION = 16,
    parameter WEIGHT_BITS = 32, WEIGHT_FRACTION = 16,
    parameter COEFFICIENT_BITS = 32, COEFFICIENT_FRACTION = 16,
    parameter ROUNDING = "floor", OVERFLOW = "saturate", RESET = "zero"
);
    typedef reg signed [79:0] wide;
    localparam wide ONE = 1, HIGHEST = (ONE <<< (STATE_BITS - 1)) - 1;

    reg signed [WEIGHT_BITS-1:0] in_weights[0:CHANNELS*NEURONS-1], loop_weights[0:NEURONS*NEURONS-1];
    reg signed [COEFFICIENT_BITS-1:0] decay[0:NEURONS-1];
    reg signed [STATE_BITS-1:0] bias[0:NEURONS-1], threshold[0:NEURONS-1], v[0:NEURONS-1], u;
    reg signed [STATE_BITS-1:0] expected_v[0:SAMPLES*STEPS*NEURONS-1];
    reg input_spikes[0:SAMPLES*STEPS*CHANNELS-1], expected_spikes[0:SAMPLES*STEPS*NEURONS-1];
    reg [NEURONS-1:0] spikes, previous;
    wide from_input, from_loop, product;
    integer t, i, j, wrong = 0;

    // From a number of fraction bits to the state's.
    function wide round(input wide x, input integer fraction);
        integer drop;
        wide half;
        begin
            drop = fraction - STATE_FRACTION;
            half = ONE <<< (drop - 1);
            if (drop <= 0) round = x <<< -drop;
            else if (ROUNDING == "nearest") round = (x + half) >>> drop;
            else if (ROUNDING == "even") round = (x + half - 1 + ((x >>> drop) & ONE)) >>> drop;
            else if (ROUNDING == "zero" && x < 0) round = -(-x >>> drop);
            else round = x >>> drop;
        end
    endfunction

    function signed [STATE_BITS-1:0] fit(input wide x);
        fit = OVERFLOW == "wrap" ? x : x > HIGHEST ? HIGHEST : x < ~HIGHEST ? ~HIGHEST : x;
    endfunction

    initial begin
        $readmemh("in_weights.hex", in_weights);
        $readmemh("loop_weights.hex", loop_weights);
        $readmemh("layer_decay.hex", decay);
        $readmemh("layer_bias.hex", bias);
        $readmemh("layer_threshold.hex", threshold);
        $readmemh("input_spikes.hex", input_spikes);
        $readmemh("layer_v.hex", expected_v);
        $readmemh("layer_spikes.hex", expected_spikes);
        for (t = 0; t < SAMPLES * STEPS; t = t + 1) begin
            if (t % STEPS == 0) $readmemh("layer_v_start.hex", v);
            previous = t % STEPS == 0 ? 0 : spikes;
            for (j = 0; j < NEURONS; j = j + 1) begin
                from_input = 0;
                from_loop = 0;
                for (i = 0; i < CHANNELS; i = i + 1)
                    if (input_spikes[t*CHANNELS+i]) from_input = from_input + in_weights[i*NEURONS+j];
                for (i = 0; i < NEURONS; i = i + 1)
                    if (previous[i]) from_loop = from_loop + loop_weights[i*NEURONS+j];
                product = decay[j] * v[j];
                u = fit(round(product, COEFFICIENT_FRACTION + STATE_FRACTION) + bias[j]
                        + round(from_input, WEIGHT_FRACTION) + round(from_loop, WEIGHT_FRACTION));
                spikes[j] = u >= threshold[j];
                v[j] = !spikes[j] ? u : RESET == "zero" ? 0 : fit(u - threshold[j]);
                if (^v[j] === 1'bx || v[j] !== expected_v[t*NEURONS+j] || spikes[j] !== expected_spikes[t*NEURONS+j])
                    wrong = wrong + 1;
            end
        end
        if (wrong) $fatal(1, "FAIL: %0d of %0d words differ", wrong, SAMPLES * STEPS * NEURONS);
        $display("PASS: %0d words", SAMPLES * STEPS * NEURONS);
    end
endmodule
